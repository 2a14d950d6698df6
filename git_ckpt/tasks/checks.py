"""Turns one run of a check into the record that a task keeps: the end of its output, masked, and its checkpoint."""

import os
import re
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.journal.entries import Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.redact import MASK, redact
from git_ckpt.store.items import Kind, Tier
from git_ckpt.store.store import Store
from git_ckpt.tasks import storage
from git_ckpt.tasks.model import Check
from git_ckpt.workspace import Workspace

_READ_SIZE = 1 << 20  # as much as a pipe can hold
_TAIL_BYTES = 16_000  # before masking
_MOST_LINES = 40
_MOST_CHARACTERS = 4000
_MOST_FINDING = 200
_LARGEST_ENV_FILE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# The value in `NAME=value` or `NAME="value"`, if it is long enough to be a secret.
_ASSIGNED_VALUE = re.compile(r"""^[^#=\n]+=[ \t]*["']?(.{8,}?)["']?[ \t\r]*$""", re.MULTILINE)


class Output:
    """Passes a command's output on as it comes. In the `with`, the command writes to `fd`; `tail` keeps the end."""

    def __init__(self, on_output: Callable[[bytes], None] | None) -> None:
        self._on_output = on_output
        self._read_end, self.fd = os.pipe()
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self.tail = b""

    def __enter__(self) -> "Output":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._stop)
        self._thread.join()
        for fd in (self._read_end, self.fd, self._stopped):
            os.close(fd)

    def _copy(self) -> None:
        """It does not wait for the pipe to close: a server that the command left running would hold it open."""
        ready: list[int] = []
        while self._stopped not in ready:
            ready = select.select([self._read_end, self._stopped], [], [])[0]
            if self._read_end in ready:
                data = os.read(self._read_end, _READ_SIZE)
                self.tail = (self.tail + data)[-_TAIL_BYTES:]
                if self._on_output:
                    with suppress(Exception):  # if this thread ended, the command would block on a full pipe
                        self._on_output(data)


def record(ws: Workspace, task_name: str, entry: Entry, command: str, output: bytes, finding: str | None) -> Check:
    """`entry` ran the check, and has ended. The caller holds the lock."""
    text = _COLOUR.sub("", os.fsdecode(output)).replace("\0", "")
    for value in _private_values(ws.store, ws.journal):
        text = text.replace(value, MASK)
    lines = redact(text, ws.config["journal.redact"]).rstrip().split("\n")[-_MOST_LINES:]
    status = entry.exit or 0
    return Check(
        command=command,
        exit=status,
        output="\n".join(lines)[-_MOST_CHARACTERS:],
        finding=_default_finding(status, lines[-1]) if finding is None else finding,
        time=entry.began,
        checkpoint=storage.keep_checkpoint(ws, task_name, entry),
        disturbed=_was_disturbed(ws.journal, entry),
    )


def _default_finding(status: int, last_line: str) -> str:
    verdict = f"failed with exit {status}" if status else "passed"
    return f"{verdict}: {last_line.strip()[:_MOST_FINDING]}" if last_line else verdict


def _private_values(store: Store, journal: Journal) -> list[str]:
    """The values in the vault's `.env` files, longest first. They are masked because tasks can be pushed."""
    values = set()
    manifest = store.state(journal.checkpoints.newest()).manifest
    for path, item in store.manifests.walk(manifest, lambda _, item: item.tier == Tier.GIT):
        is_small_file = item.kind == Kind.FILE and item.size < _LARGEST_ENV_FILE
        if item.tier == Tier.VAULT and is_small_file and b".env" in paths.split(path)[1]:
            values.update(_ASSIGNED_VALUE.findall(os.fsdecode(store.blobs.read(item))))
    return sorted(values, key=len, reverse=True)


def _was_disturbed(journal: Journal, check: Entry) -> bool:
    """Whether an agent, a restore or another command is known to have changed a file while the check ran."""
    part_of_check = {check.id}
    for entry in reversed(list(journal.entries(after=check.id))):
        if entry.parent in part_of_check:
            part_of_check.add(entry.id)
    by_check: set[tuple[int, bytes]] = set()
    by_others: set[tuple[int, bytes]] = set()
    for checkpoint, entry_id, changed in journal.changes.since(check.before):
        if checkpoint <= (check.after or 0):
            credited = by_check if entry_id in part_of_check else by_others
            credited.update((checkpoint, path) for path in changed)
    return any(not paths.is_git_state(path) for _, path in by_others - by_check)
