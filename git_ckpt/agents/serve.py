"""Handles an agent's hook: reads one event in the agent's own format, journals it, and answers in that format."""

import json
import os

from git_ckpt import gate
from git_ckpt.agents import conversations, events, notices, turns
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import Answer, Event
from git_ckpt.agents.turns import Turns
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hook import ASK_FOR_ENVIRONMENT, Hook, number
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.ipc.messages import Fields
from git_ckpt.store.store import Store

_MOST_ID = 200  # characters of a conversation's id


def answer(hook: Hook) -> Fields:
    """The reply's `output` is what the client prints, if we have anything to say. `unread` means a bad payload."""
    fields = hook.fields
    adapter = adapter_for(fields.get("agent", ""))
    try:
        payload = json.loads(fields.get("payload", "").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        return {"unread": "1"}
    event = adapter.parse(payload, fields.get("event", ""), fields)
    if event is None:
        return {}
    if event.kind in (events.BEFORE, events.AFTER) and event.call is None:
        return {"unread": "1"}
    directory = os.path.join(fields.get("directory") or hook.ws.repo.root, event.directory)
    event = event._replace(
        conversation=event.conversation[:_MOST_ID],
        directory=os.path.normpath(directory),
        transcript=event.transcript and os.path.join(directory, os.path.expanduser(event.transcript)),
    )
    if fields.get("only_review") == "1":  # the daemon is busy, and this process must not wait for its lock
        reply = turns.answer_of(turns.review(hook, event, event.call)) if event.call else Answer()
    elif turns.needs_environment(hook, event):
        return ASK_FOR_ENVIRONMENT
    else:
        if event.kind == events.BEFORE and event.call:
            gate.prepare(hook.ws, event.call.command)
        reply = _handle(hook, event)
    if reply == Answer():
        return {}
    for_agent = reply._replace(warning="")
    output = dict(adapter.render(event, for_agent) or {}) if for_agent != Answer() else {}
    if reply.warning and adapter.warning_key:
        output[adapter.warning_key] = reply.warning.rstrip()
    return {"output": json.dumps(output) if output else "", "decision": reply.decision, "stderr": reply.warning}


def _handle(hook: Hook, event: Event) -> Answer:
    ws = hook.ws
    reply = Answer()
    with ws.store.transaction():
        conversation = Conversation.load(ws.journal, ws.store.vault, event.agent, event.conversation)
        conversation.directory = conversation.directory or event.directory
        turns = Turns(hook, event, conversation, number(hook.fields, "parent") or os.getpid())
        if event.records or event.starts_over:  # they are sent only once, whatever becomes of the event
            turns.keep(conversation.append(ws.store.vault, event))

        if event.kind == events.START:
            # The first scan and the first reading of a long transcript are slow, and nothing waits for them yet.
            take(ws, hook.hints())
            turns.store_transcript()
            conversations.forget_old(ws.journal)
        elif event.kind == events.PROMPT and not event.subagent:
            turns.prompt()
        elif event.kind in (events.PAUSE, events.STOP, events.END):
            turns.close_calls()
            if event.kind != events.PAUSE and not event.subagent:
                turns.stop()
        elif event.call and event.call.kind != events.READ:
            if event.kind == events.BEFORE:
                reply = turns.before(event.call)
            elif event.kind == events.AFTER and (ended := turns.after(event.call)):
                reply = Answer(context=notices.of_lost_work(ws.store, ws.journal, ended, event.call))

        # The client prints only one workspace's answer, and none that comes too late.
        is_heard = event.can_hear and hook.fields.get("answered") != "1" and not hook.is_late()
        if is_heard and not event.subagent and not reply.decision:
            tasks = _briefing(ws.repo, ws.store) if event.kind == events.START else ""
            news = notices.take_news(ws.journal, conversation)
            reply = reply._replace(context="\n\n".join(filter(None, [reply.context, news, tasks])))
        elif reply.context and not is_heard:
            conversation.news = f"{conversation.news}\n{reply.context}".strip()
            reply = Answer()
        conversation.save(ws.journal)
    return reply


def _briefing(repo: Repository, store: Store) -> str:
    from git_ckpt.tasks import briefing

    try:
        return briefing.for_agent(repo, store)
    except CkptError as error:
        return f"git ckpt could not read this repository's open tasks: {error.message}"
