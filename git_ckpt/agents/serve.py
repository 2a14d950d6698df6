"""Handles an agent's hook: reads one event in the agent's own format, journals it, and answers in that format."""

import json
import os
from functools import partial

from git_ckpt import gate
from git_ckpt.agents import conversations, events, judging, notices, unread
from git_ckpt.agents.adapters import NEUTRAL, adapter_for
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import Answer, Event, Json, UnknownShapeError
from git_ckpt.agents.installing import Installation
from git_ckpt.agents.turns import Turns
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hook import ASK_FOR_ENVIRONMENT, Hook, number
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.ipc.messages import Fields
from git_ckpt.store.store import Store

_MOST_ID = 200  # characters of a conversation's id


def answer(hook: Hook) -> Fields:
    """The reply's `output` is what the client prints, if we have anything to say.

    `unread` says why the payload was no use. `turn` is for the other worktrees that the event concerns.
    """
    fields = hook.fields
    adapter = adapter_for(fields.get("agent", ""))
    try:
        payload = json.loads(fields.get("payload", "").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        payload = None
    try:
        if not isinstance(payload, dict):
            raise UnknownShapeError("it is not a JSON object")
        adapter = adapter_for(adapter.speaker(payload, fields))
        event = _read(hook, adapter, payload)
    except UnknownShapeError as error:
        unread.note(hook.ws.repo.own_dir, adapter.name, str(error), payload)
        return {"unread": f"the hook's input could not be read, because {error}; 'git ckpt status' says more"}
    if event is None:
        return {}
    if event.kind == events.SETTINGS:
        return _rendered(adapter, event, _answer_to_new_settings(hook, adapter))
    if fields.get("only_review") == "1":  # the daemon is busy, and this process must not wait for its lock
        reply = judging.answer_of(judging.review(hook, event, event.call)) if event.call else Answer()
        return _rendered(adapter, event, reply)
    if judging.needs_environment(hook, event):
        return ASK_FOR_ENVIRONMENT
    if event.kind == events.BEFORE and event.call:
        gate.prepare(hook.ws, event.call.command)
    with hook.ws.store.transaction():
        reply, turn = _handle(hook, adapter, event)
        rendered = {**_rendered(adapter, event, _with_warning(hook, adapter, event, reply)), "turn": str(turn or "")}
        if event.kind == events.AFTER:  # the next hook waits for the disk instead
            hook.answer_early(rendered)
    return rendered


def _read(hook: Hook, adapter: Adapter, payload: Json) -> Event | None:
    event = adapter.parse(payload, hook.fields.get("event", ""), hook.fields)
    if event is None:
        return None
    if event.kind in (events.BEFORE, events.AFTER) and event.call is None:
        raise UnknownShapeError(f"its {event.name} event names no tool")
    # What is left can still be recorded, though not as well.
    if not event.conversation and adapter.name != NEUTRAL:
        unread.note(hook.ws.repo.own_dir, adapter.name, f"its {event.name} event names no conversation", payload)
    if event.kind == events.BEFORE and event.call and event.call.kind == events.SHELL and not event.call.command:
        unread.note(hook.ws.repo.own_dir, adapter.name, "a call of its shell tool has no command", event.call.input)
    directory = os.path.join(hook.fields.get("directory") or hook.ws.repo.root, event.directory)
    return event._replace(
        conversation=event.conversation[:_MOST_ID],
        directory=os.path.normpath(directory),
        transcript=event.transcript and os.path.join(directory, os.path.expanduser(event.transcript)),
    )


def _rendered(adapter: Adapter, event: Event, reply: Answer) -> Fields:
    if reply == Answer():
        return {}
    for_agent = reply._replace(warning="")
    output = dict(adapter.render(event, for_agent) or {}) if for_agent != Answer() else {}
    if reply.warning and adapter.warning_key:
        output[adapter.warning_key] = reply.warning.rstrip()
    return {"output": json.dumps(output) if output else "", "decision": reply.decision, "stderr": reply.warning}


def _answer_to_new_settings(hook: Hook, adapter: Adapter) -> Answer:
    """Refuses settings that have lost our hooks. The agent would drop them at once, with no hook left to say so."""
    installation = Installation(adapter, hook.ws.repo)
    if installation.is_lost():
        return Answer(
            events.DENY, f"they would end git ckpt's recording; 'git ckpt uninstall {adapter.name}' does that"
        )
    return Answer()


def _with_warning(hook: Hook, adapter: Adapter, event: Event, reply: Answer) -> Answer:
    """Adds what the person has to be told. Where the agent shows them no warnings, the model has to pass it on."""
    warning = hook.fields.get("warning")
    if not (warning and event.can_hear) or reply.decision or hook.is_late() or hook.fields.get("answered") == "1":
        return reply
    if not adapter.warning_key:
        reply = reply._replace(context=f"{reply.context}\n\nTell the user: {warning}".strip())
    return reply._replace(warning=reply.warning + warning)


def _handle(hook: Hook, adapter: Adapter, event: Event) -> tuple[Answer, int | None]:
    """Returns the answer, and the conversation's current turn. Call it inside a transaction."""
    ws = hook.ws
    reply = Answer()
    conversation = Conversation.load(ws.journal, ws.store.vault, event.agent, event.conversation)
    conversation.directory = conversation.directory or event.directory
    turns_for = partial(
        Turns, hook, adapter, conversation=conversation, pid=number(hook.fields, "parent") or os.getpid()
    )
    for earlier in adapter.unannounced(event, conversation.seen) if event.kind != events.START else ():
        turns = turns_for(earlier)
        if earlier.call and turns.is_running(earlier.call):
            turns.after(earlier.call)
        elif earlier.kind == events.PROMPT and event.kind != events.PROMPT and not turns.is_under_way:
            turns.prompt()
    turns = turns_for(event)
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
    is_heard = event.can_hear and hook.fields.get("answered") != "1" and not (hook.is_late() or hook.has_answered)
    if is_heard and not event.subagent and not reply.decision:
        tasks = _briefing(ws.repo, ws.store) if event.kind == events.START else ""
        news = notices.take_news(ws.journal, conversation)
        reply = reply._replace(context="\n\n".join(filter(None, [reply.context, news, tasks])))
    elif reply.context and not is_heard:
        conversation.news = f"{conversation.news}\n{reply.context}".strip()
        reply = Answer()
    conversation.save(ws.journal)
    return reply, conversation.turn


def _briefing(repo: Repository, store: Store) -> str:
    from git_ckpt.tasks import briefing

    try:
        return briefing.for_agent(repo, store)
    except CkptError as error:
        return f"git ckpt could not read this repository's open tasks: {error.message}"
