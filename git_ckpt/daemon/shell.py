"""The requests that a shell's hooks make, before and after each typed line."""

import re

from git_ckpt import gate
from git_ckpt.capture import recording
from git_ckpt.capture.hook import Fields, Hook, number
from git_ckpt.ipc.messages import ProtocolError
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.journal.redact import redact_line


def _session(hook: Hook) -> int:
    if (pid := number(hook.fields, "session")) is None:
        raise ProtocolError("the hook did not say which shell it is in")
    return pid


def _line_and_directory(hook: Hook) -> tuple[str, str]:
    return hook.fields.get("line", ""), hook.fields.get("directory") or hook.ws.repo.root


def _entry(hook: Hook) -> CommandEntry:
    line, directory = _line_and_directory(hook)
    command, directory = (
        redact_line(line, hook.ws.config["journal.redact"]),
        recording.directory_in(hook.ws.repo, directory),
    )
    key = f"shell {_session(hook)} {hook.fields.get('call')}"
    return CommandEntry(command=command, directory=directory, key=key, unread=not line.strip())


def _running(hook: Hook) -> CommandEntry | None:
    prefix = f"shell {_session(hook)} "
    return next(
        (
            entry
            for entry in hook.ws.journal.running()
            if isinstance(entry, CommandEntry) and entry.key.startswith(prefix)
        ),
        None,
    )


def review(hook: Hook) -> Fields:
    """Comes before `begin` where the gate is on. The client does the asking."""
    if hook.is_late():  # the client has asked elsewhere by now, and an approval must not be used up here
        return {"error": "the deadline passed"}
    can_ask, search_path = hook.fields.get("can_ask") == "1", hook.fields.get("path")
    verdict = gate.review(hook.ws, gate.SHELL, *_line_and_directory(hook), can_ask=can_ask, search_path=search_path)
    return {"action": verdict.action, "decision": verdict.decision, "message": verdict.message}


def _verdict(hook: Hook) -> gate.Verdict:
    """The line's effects, with what the client says became of it. Without its word, the line is running already."""
    verdict = gate.assess(hook.ws, gate.SHELL, *_line_and_directory(hook), hook.fields.get("path"))
    decision = hook.fields.get("decision")
    if decision == "failed":
        return gate.Verdict(gate.DENY, reason="the gate could not check the line", decision=gate.DENIED)
    if decision in (gate.DENIED, gate.DECLINED):
        return verdict._replace(action=gate.DENY, decision=decision)
    if decision in (gate.CONFIRMED, gate.APPROVED):
        return verdict._replace(action=gate.RUN, decision=decision)
    return verdict.unchecked()


def begin(hook: Hook) -> Fields:
    ws = hook.ws
    if not hook.fields.get("decision") and ws.config.is_gated(gate.SHELL) and not hook.is_late():
        return {"gated": "1"}
    verdict = _verdict(hook)
    with ws.store.transaction():
        entry, earlier = _entry(hook), _running(hook)
        if earlier and earlier.key == entry.key:  # the client is asking again, not having heard our answer
            return {}
        if earlier:
            hook.end_unseen(earlier)
        gate.begin(ws, verdict, entry, lambda entry: hook.begin(entry, _session(hook)), hook.is_late)
    return {}


def end(hook: Hook) -> Fields:
    ws = hook.ws
    with ws.store.transaction():
        entry = _running(hook)
        if hook.fields.get("cancelled"):  # by the gate of another workspace that the line concerns
            entry = entry and gate.withdraw(ws.store, ws.journal, entry)
        elif entry is None and _may_have_changed_something(hook):
            entry = gate.begin(ws, _verdict(hook), _entry(hook), lambda entry: hook.begin_unseen(entry, _session(hook)))
        if entry:
            hook.end(entry, number(hook.fields, "status"))
    return {}


def _may_have_changed_something(hook: Hook) -> bool:
    """For a line with no begin here. It may have enabled this workspace, or only have come in, like `cd -`."""
    line = hook.fields.get("line", "")
    if recording.is_only_ckpt(line):
        return False
    return hook.fields.get("visited") != "1" or re.search(r"[;&|\n]", line.strip()) is not None
