"""Puts an agent's calls to the approval gate, which also names their effects."""

import json
import os
import re

from git_ckpt.agents import events
from git_ckpt.agents.events import Answer, Call, Event
from git_ckpt.capture.hook import Hook
from git_ckpt.effects import gate
from git_ckpt.effects.gate import Verdict

_NOTHING_TO_DECIDE = Verdict(gate.RUN)
# Where agents keep their own plans, memories and scratch files, whatever their directory is called.
_OWN_NOTES = re.compile(
    r"/\.?(?:claude|gemini|codex|cursor|copilot|opencode)[^/]*/(?:plans?|projects|todos|memories|tmp|session-state)/"
)


def _subject(hook: Hook, event: Event, call: Call) -> str | list[str] | gate.Tool | None:
    if call.kind == events.MCP:
        return gate.Tool(call.mcp_name or call.tool, json.dumps(call.input, sort_keys=True))
    if call.kind == events.EDIT:
        # An edit beyond the workspace is judged as the command that would write the same files.
        inside = f"{hook.ws.repo.root}/"
        beyond = [path for path in event.files_of(call) if not (path.startswith(inside) or _OWN_NOTES.search(path))]
        return ["tee", "--", *beyond] if beyond else None
    return call.command if call.kind == events.SHELL else None


def _directory(event: Event, call: Call) -> str:
    return os.path.normpath(os.path.join(event.directory, call.directory))


def review(hook: Hook, event: Event, call: Call) -> Verdict:
    """Whether a call may run. If the hook is late, what the client will have made of that."""
    ws, subject = hook.ws, _subject(hook, event, call)
    if subject is None:
        return _NOTHING_TO_DECIDE
    is_gated, directory, path = ws.config.is_gated(gate.AGENTS), _directory(event, call), hook.fields.get("PATH")
    if is_gated and call.kind != events.EDIT and (subject == "" or hook.fields.get("abridged") == "1"):
        return Verdict(gate.DENY, reason="the gate could not read the whole call", decision=gate.DENIED)
    if not hook.is_late():
        return gate.review(ws, gate.AGENTS, subject, directory, can_ask=event.can_ask, search_path=path)
    if not is_gated:
        return unchecked(hook, event, call)
    # The client is asking elsewhere, and an approval must not be used up here.
    verdict = gate.assess(ws, gate.AGENTS, subject, directory, path)
    return verdict.answered(None) if verdict.action == gate.ASK and not event.can_ask else verdict


def unchecked(hook: Hook, event: Event, call: Call) -> Verdict:
    """The effects of a call that is running already."""
    if (subject := _subject(hook, event, call)) is None:
        return _NOTHING_TO_DECIDE
    verdict = gate.assess(hook.ws, gate.AGENTS, subject, _directory(event, call), hook.fields.get("PATH"))
    return verdict.unchecked()


def answer_of(verdict: Verdict) -> Answer:
    decision = {gate.ASK: events.ASK, gate.DENY: events.DENY}.get(verdict.action)
    return Answer(decision, verdict.message) if decision else Answer()
