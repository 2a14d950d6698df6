"""The requests that a shell's hooks make, before and after each typed line."""

import re

from git_ckpt.capture import record
from git_ckpt.daemon import protocol
from git_ckpt.daemon.hook import Hook
from git_ckpt.daemon.protocol import Fields, ProtocolError
from git_ckpt.journal.entries import COMMAND, SHELL, Entry
from git_ckpt.journal.redact import redact_line


def _session(hook: Hook) -> int:
    if (pid := protocol.number(hook.fields, "session")) is None:
        raise ProtocolError("the hook did not say which shell it is in")
    return pid


def _entry(hook: Hook) -> Entry:
    command = redact_line(hook.fields.get("line", ""), hook.ws.config["journal.redact"])
    directory = record.directory_in(hook.ws, hook.fields.get("directory") or hook.ws.repo.root)
    return Entry(COMMAND, SHELL, command, directory, key=f"shell {_session(hook)} {hook.fields.get('call')}")


def _running(hook: Hook) -> Entry | None:
    prefix = f"shell {_session(hook)} "
    return next((entry for entry in hook.ws.journal.running() if entry.key.startswith(prefix)), None)


def begin(hook: Hook) -> Fields:
    with hook.ws.transaction():
        entry, earlier = _entry(hook), _running(hook)
        if earlier and earlier.key == entry.key:  # the client is asking again, not having heard our answer
            return {}
        if earlier:
            hook.end_unseen(earlier)
        hook.begin(entry, _session(hook))
    return {}


def end(hook: Hook) -> Fields:
    with hook.ws.transaction():
        entry = _running(hook)
        if entry is None and _may_have_changed_something(hook):
            entry = hook.begin_unseen(_entry(hook), _session(hook))
        if entry:
            hook.end(entry, protocol.number(hook.fields, "status"))
    return {}


def _may_have_changed_something(hook: Hook) -> bool:
    """For a line with no begin here. It may have enabled this workspace, or only have come in, like `cd -`."""
    line = hook.fields.get("line", "")
    if record.is_only_ckpt(line):
        return False
    return hook.fields.get("visited") != "1" or re.search(r"[;&|\n]", line.strip()) is not None
