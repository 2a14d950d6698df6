"""One hook call: opens and closes entries within its deadline. Shells and agents both go through here."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from git_ckpt import paths
from git_ckpt.capture import recording
from git_ckpt.capture.checkpoint import FULL_SCAN, Hints
from git_ckpt.capture.watcher import Watcher
from git_ckpt.journal.journal import E
from git_ckpt.platform import processes
from git_ckpt.workspace import Workspace

Fields = Mapping[str, str]  # of the client's request, or of the reply


def number(fields: Fields, key: str) -> int | None:
    value = fields.get(key, "")
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 18 else None


class Hook:
    def __init__(self, ws: Workspace, fields: Fields, watcher: Watcher | None = None) -> None:
        self.ws = ws
        self.fields = fields
        self._watcher = watcher
        self._deadline = number(fields, "deadline")

    def hints(self) -> Hints:
        """Call it inside the transaction that takes the checkpoint."""
        return self._watcher.hints(self.ws) if self._watcher else FULL_SCAN

    def is_late(self) -> bool:
        """Whether the client has stopped waiting, so that the command may be running already."""
        return self._deadline is not None and time.clock_gettime(time.CLOCK_MONOTONIC) * 1000 > self._deadline

    def begin(self, entry: E, pid: int) -> E:
        """Opens an entry for what process `pid` is about to do."""
        ws, entry = self.ws, replace(entry, hooked=True)
        with ws.store.transaction():
            tip = ws.journal.checkpoints.tip()
            if tip and self.is_late():
                return self.begin_unseen(entry, pid)
            overtaken: Collection[bytes] | None = ()

            def changed_meanwhile() -> Collection[bytes]:
                nonlocal overtaken
                if self.is_late():
                    overtaken = self._watcher.pending() if self._watcher else None
                return overtaken or ()

            entry = recording.begin(ws, entry, pid, self.hints(), changed_meanwhile)
            if overtaken is None or overtaken:
                # Some of what the checkpoint found may be this command's doing.
                for at, _, found in ws.journal.changes.since(tip.id if tip else 0):
                    suspect = (path for path in found if overtaken is None or _touches(path, overtaken))
                    ws.journal.changes.add(at, entry.id, suspect)
                entry = ws.journal.update(entry, missed=True)
            return entry

    def begin_unseen(self, entry: E, pid: int) -> E:
        """Opens an entry whose beginning was missed. The last checkpoint has to stand in for it."""
        with self.ws.store.transaction():
            tip = self.ws.journal.checkpoints.tip()
            if tip is None:
                return recording.begin(self.ws, replace(entry, hooked=True, missed=True), pid, self.hints())
            owner = entry.owner or processes.owner_of(pid)
            return self.ws.journal.add(replace(entry, hooked=True, missed=True, before=tip.id, owner=owner))

    def end(self, entry: E, exit: int | None) -> E:
        with self.ws.store.transaction():
            return recording.end(self.ws, entry, exit, self.hints())

    def end_unseen(self, entry: E) -> E:
        """Closes an entry whose end was missed. What has changed since may be its doing, or not."""
        with self.ws.store.transaction():
            return self.end(self.ws.journal.update(entry, missed=True), None)


def _touches(path: bytes, changed: Collection[bytes]) -> bool:
    return path in changed or any(each in changed for each in paths.ancestors(path))
