"""Puts an agent's tool call to the approval gate, which also names its effects."""

import json
import os
import re

from git_ckpt import gate
from git_ckpt.agents import events
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.agents.events import Answer, Call, Event
from git_ckpt.capture.hook import Hook
from git_ckpt.gate import Verdict

_NOTHING_TO_DECIDE = Verdict(gate.RUN)
_UNREADABLE = Verdict(gate.DENY, reason="the gate could not read the whole call", decision=gate.DENIED)

# Where agents keep their own plans, memories and scratch files, whatever their directory is called.
_OWN_NOTES = re.compile(
    r"/\.?(?:claude|gemini|codex|cursor|copilot|opencode|qwen|factory)[^/]*/"
    r"(?:plans?|specs|projects|todos|memories|tmp|session-state)/"
)


def _subject(hook: Hook, event: Event, call: Call) -> gate.Subject | None:
    """What the gate is to judge. None for a call that can change only the workspace, or that we cannot judge."""
    if call.kind == events.MCP:
        return gate.Tool(call.mcp_name or call.tool, json.dumps(call.input, sort_keys=True))
    if call.kind == events.EDIT:
        # An edit beyond the workspace is judged as the command that would write the same files.
        inside = f"{hook.ws.repo.root}/"
        beyond = [path for path in event.files_of(call) if not (path.startswith(inside) or _OWN_NOTES.search(path))]
        return ["tee", "--", *beyond] if beyond else None
    if call.kind != events.SHELL:
        return None
    if _is_abridged(hook):
        return gate.CutLine(call.command)
    return gate.OpenLine(call.command) if adapter_for(hook.fields["agent"]).has_unseen_input else call.command


def _is_abridged(hook: Hook) -> bool:
    """Whether the client had to cut huge strings in the payload."""
    return hook.fields.get("abridged") == "1"


def _is_unreadable(hook: Hook, call: Call) -> bool:
    """Whether a part of the call that the gate needs may be missing. It does not need the content of an edit."""
    if call.kind == events.SHELL and not call.command:
        return True
    return _is_abridged(hook) and (call.kind in (events.SHELL, events.MCP) or call.is_patch)


def directory_of(event: Event, call: Call) -> str:
    return os.path.normpath(os.path.join(event.directory, call.directory))


def _was_judged_at_home(hook: Hook, event: Event, call: Call) -> bool:
    """Whether the gate has seen this call already, in the worktree where the agent was started.

    That one judges what runs below its root, even in another worktree that is nested there.
    """
    home = hook.fields.get("home")
    if not home or hook.fields.get("visited") == "1":
        return False
    return call.kind == events.MCP or f"{os.path.realpath(event.directory)}/".startswith(f"{home}/")


def review(hook: Hook, event: Event, call: Call) -> Verdict:
    """Whether a call may run. If the hook is late, this is what the client will have decided without us."""
    ws = hook.ws
    if _was_judged_at_home(hook, event, call):
        return unchecked(hook, event, call)
    is_gated = ws.config.is_gated(gate.AGENTS)
    if is_gated and _is_unreadable(hook, call):
        return _UNREADABLE
    subject = _subject(hook, event, call)
    if subject is None:
        return _NOTHING_TO_DECIDE
    directory = directory_of(event, call)
    path = hook.fields.get("PATH")
    if not hook.is_late():
        return gate.review(ws, gate.AGENTS, subject, directory, can_ask=event.can_ask, search_path=path)
    if not is_gated:
        return unchecked(hook, event, call)
    # The client is asking another process, and an approval must not be used up here.
    verdict = gate.assess(ws, gate.AGENTS, subject, directory, path)
    return verdict.answered(None) if verdict.action == gate.ASK and not event.can_ask else verdict


def unchecked(hook: Hook, event: Event, call: Call) -> Verdict:
    """The effects of a call that is running already."""
    if (subject := _subject(hook, event, call)) is None:
        return _NOTHING_TO_DECIDE
    verdict = gate.assess(hook.ws, gate.AGENTS, subject, directory_of(event, call), hook.fields.get("PATH"))
    if _was_judged_at_home(hook, event, call):  # where the files beyond this worktree are saved, too
        return Verdict(gate.RUN, [effect for effect in verdict.effects if effect.kind != "outside"])
    return verdict.unchecked()


def needs_environment(hook: Hook, event: Event) -> bool:
    """Whether what is saved before this call depends on its environment, which the client has yet to send."""
    if not (event.kind == events.BEFORE and event.call and hook.can_ask_for_environment()):
        return False
    may_need_it = hook.ws.config["state"] or "$" in event.call.command
    return bool(may_need_it) and gate.needs_environment(hook.ws.config, unchecked(hook, event, event.call))


def answer_of(verdict: Verdict) -> Answer:
    decision = {gate.ASK: events.ASK, gate.DENY: events.DENY}.get(verdict.action)
    return Answer(decision, verdict.message) if decision else Answer()
