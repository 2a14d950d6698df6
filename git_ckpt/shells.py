"""Journals what is typed in a hooked shell. These are the requests that native/client/shell.c makes for each line.

`begin` comes before the line and `end` after it. Where the gate is on, `review` comes first, and the client passes
the outcome on to `begin` as `decision`. A request that is `relayed` comes from a shell's relay, which can neither ask
nor warn. If it gets a reply with any field, or none in time, the client repeats the request.
"""

import re

from git_ckpt import gate
from git_ckpt.capture import recording
from git_ckpt.capture.hook import ASK_FOR_ENVIRONMENT, Hook, number
from git_ckpt.ipc.messages import Fields, ProtocolError
from git_ckpt.journal.entries import FOREGROUND, HOST, REWRITES_HISTORY, CommandEntry
from git_ckpt.journal.redact import redact_line
from git_ckpt.platform import processes

_GATE_FAILED = "failed"  # the client's `decision` when `review` gave no answer

# A line that puts a new shell in the place of this one, which therefore never reports its end.
_RESTARTS_SHELL = re.compile(
    r"""exec(?: -l)? "?(?:(?:\S*/)?(?:bash|zsh|fish)|\$\{?SHELL\}?)"?(?: -[-\w]+)*|omz reload"""
)
# A line that only shows a tmux session. What changes meanwhile is the work of its panes, or of somebody else.
_TMUX_OPTIONS = r"(?: -[2ADdru]+| -[AdD]*[cfLnSst] ?[^\s;&|<>`(]+)*"
_TMUX = rf"(?:exec )?tmux{_TMUX_OPTIONS}(?: (?:a|at|attach|new)(?:-session)?{_TMUX_OPTIONS})?"
_SHOWS_TMUX = re.compile(rf"{_TMUX}(?: \|\| {_TMUX})?")


def review(hook: Hook) -> Fields:
    """Says whether the line may run. If a person has to be asked, the client asks."""
    if hook.is_late():  # the client has asked another process by now, and an approval must not be used up here
        return {"error": "the deadline passed"}
    verdict = gate.review(
        hook.ws,
        gate.SHELL,
        _subject(hook),
        _directory(hook),
        can_ask=hook.fields.get("can_ask") == "1",
        search_path=hook.fields.get("path"),
    )
    return {"action": verdict.action, "decision": verdict.decision, "message": verdict.message}


def begin(hook: Hook) -> Fields:
    ws = hook.ws
    is_relayed = hook.fields.get("relayed") == "1"
    if not (is_relayed or hook.fields.get("decision")) and ws.config.is_gated(gate.SHELL) and not hook.is_late():
        return {"gated": "1"}  # the client did not know that the gate is on, and starts again with `review`
    verdict = _verdict(hook)
    if is_relayed and (verdict.decision or verdict.effects or verdict.uses_variables):
        return {"needs_client": "1"}
    if gate.needs_environment(ws.config, verdict) and hook.can_ask_for_environment():
        return ASK_FOR_ENVIRONMENT
    gate.prepare(ws, _line(hook))
    with ws.store.transaction():
        earlier = _running_entry(hook)
        if earlier and earlier.key == _key(hook):  # the client did not hear our answer, and is asking again
            return {}
        if earlier and _RESTARTS_SHELL.fullmatch(earlier.command.strip()):
            hook.end(ws.journal.update(earlier, role=HOST), None)
        elif earlier:
            hook.end_unseen(earlier)
        elif verdict.is_plain and not recording.is_only_ckpt(_line(hook)) and hook.can_answer_early():
            hook.answer_early({})  # but not for `exit`, after which we could not ask who the shell's parents are
        entry = _new_entry(hook)
        entry = gate.begin(
            ws, verdict, entry, lambda entry: hook.begin(entry, _shell_pid(hook)), hook.is_late, hook.environment
        )
    warnings = gate.capture_warnings(ws.config, entry)
    if verdict.action != gate.DENY and any(finding.rule == REWRITES_HISTORY for finding in verdict.effects):
        warnings += f"hint: {gate.STILL_HELD}\n"
    return {"stderr": warnings} if warnings else {}


def end(hook: Hook) -> Fields:
    ws = hook.ws
    with ws.store.transaction():
        entry = _running_entry(hook)
        was_cancelled = bool(hook.fields.get("cancelled"))  # by the gate of another workspace that the line concerns
        if entry and was_cancelled:
            entry = gate.withdraw(ws.store, ws.journal, entry)
        elif not entry and not was_cancelled and _may_have_changed_something(hook):
            verdict = _verdict(hook)
            entry = gate.begin(
                ws,
                verdict,
                _new_entry(hook),
                lambda entry: hook.begin_unseen(entry, _shell_pid(hook)),
                environment=None,
            )
        if entry:
            hook.end(entry, number(hook.fields, "status"))
    return {}


def _shell_pid(hook: Hook) -> int:
    pid = number(hook.fields, "session")
    if pid is None:
        raise ProtocolError("the hook did not say which shell it is in")
    return pid


def _line(hook: Hook) -> str:
    return hook.fields.get("line", "")


def _directory(hook: Hook) -> str:
    return hook.fields.get("directory") or hook.ws.repo.root


def _subject(hook: Hook) -> gate.Subject:
    return gate.CutLine(_line(hook)) if hook.fields.get("cut") == "1" else _line(hook)


def _key_prefix(hook: Hook) -> str:
    return f"shell {_shell_pid(hook)} "


def _key(hook: Hook) -> str:
    return f"{_key_prefix(hook)}{hook.fields.get('call')}"


def _new_entry(hook: Hook) -> CommandEntry:
    return CommandEntry(
        command=redact_line(_line(hook), hook.ws.config["journal.redact"]),
        directory=recording.directory_in(hook.ws.repo, _directory(hook)),
        key=_key(hook),
        unread=not _line(hook).strip(),
        role=HOST if _SHOWS_TMUX.fullmatch(_line(hook).strip()) else FOREGROUND,
    )


def _running_entry(hook: Hook) -> CommandEntry | None:
    """The line that this shell began and has not ended. A shell on another side can have the same pid."""
    prefix = _key_prefix(hook)
    for entry in hook.ws.journal.running():
        if isinstance(entry, CommandEntry) and entry.key.startswith(prefix) and processes.is_here(entry.owner):
            return entry
    return None


def _verdict(hook: Hook) -> gate.Verdict:
    """The line's effects, with the client's `decision`. If it sent none, the line is running already."""
    decision = hook.fields.get("decision")
    if decision == _GATE_FAILED:
        return gate.Verdict(gate.DENY, reason="the gate could not check the line", decision=gate.DENIED)
    verdict = gate.assess(hook.ws, gate.SHELL, _subject(hook), _directory(hook), hook.fields.get("path"))
    if decision in (gate.DENIED, gate.DECLINED):
        return verdict._replace(action=gate.DENY, decision=decision)
    if decision in (gate.CONFIRMED, gate.APPROVED):
        return verdict._replace(action=gate.RUN, decision=decision)
    return verdict.unchecked()


def _may_have_changed_something(hook: Hook) -> bool:
    """Whether a line that ends here, but did not begin here, needs an entry.

    It does not if it was `git ckpt enable`, or a single command that only entered the workspace, like `cd -`.
    """
    line = _line(hook)
    if recording.is_only_ckpt(line):
        return False
    began_elsewhere = hook.fields.get("visited") == "1"
    has_several_commands = re.search(r"[;&|\n]", line.strip()) is not None
    return has_several_commands or not began_elsewhere
