"""One hook call: opens and closes entries within its deadline. Shells and agents both go through here."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from git_ckpt import paths
from git_ckpt.capture import beyond, misses, recording
from git_ckpt.capture.hints import FULL_SCAN, Hints
from git_ckpt.capture.quiet import Quiet
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import Entry
from git_ckpt.journal.journal import E
from git_ckpt.platform import processes
from git_ckpt.store import unsettled
from git_ckpt.workspace import Workspace

Fields = Mapping[str, str]  # of the client's request, or of the reply

ASK_FOR_ENVIRONMENT: Fields = {"send_environment": "1"}  # the client repeats its request, so do nothing before it

_CLOCK_LAG = 10**7  # nanoseconds by which a file's timestamp can be behind the time of its change


def number(fields: Fields, key: str) -> int | None:
    """A field as an integer, or None if it is missing or is not one."""
    value = fields.get(key, "")
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 18 else None


class Hook:
    """The daemon also gives it `quiet`, which has the watcher, and `send`, which answers the client."""

    def __init__(
        self, ws: Workspace, fields: Fields, quiet: Quiet | None = None, send: Callable[[Fields], None] | None = None
    ) -> None:
        self.ws = ws
        self.fields = fields
        self._quiet = quiet
        self._send = send
        self._deadline = number(fields, "deadline")
        self.has_answered = False

    def hints(self, *, holds_command: bool = False) -> Hints:
        """Call it inside the transaction that takes the checkpoint.

        `holds_command` says that a command is waiting for this hook, and will start anyway at the deadline.
        """
        if self.has_answered or (self._quiet and self._quiet.holds(self.ws)):
            return Hints(is_complete=True, is_quiet=True)
        hints = self._quiet.hints(self.ws.worktree) if self._quiet else FULL_SCAN
        return hints._replace(overtaken_at=self._deadline_passed_at if holds_command else self._overtaken_at)

    def can_answer_early(self) -> bool:
        """Whether the last checkpoint is the one that this hook would take. Call it inside the transaction.

        It must be false as well if what earlier commands did outside the workspace has yet to be looked at.
        """
        if not (self._send and self._quiet) or self.is_late():
            return False
        return self._quiet.holds(self.ws) and not beyond.has_work(self.ws)

    def answer_early(self, reply: Fields) -> None:
        """Lets the client go before the transaction is committed. From here on, no checkpoint looks at the files."""
        if self._send and self._quiet and not self.has_answered:  # without a daemon, only waiting keeps hooks in order
            misses.set_entry_owed(self.ws.worktree, True)
            self._send(reply)
            self.has_answered = True
            self.ws.store.after_commit.insert(0, lambda: misses.set_entry_owed(self.ws.worktree, False))

    def _lateness(self) -> float:
        """Seconds since the deadline."""
        return time.clock_gettime(time.CLOCK_MONOTONIC) - self._deadline / 1000 if self._deadline is not None else 0

    def _called_at(self) -> float | None:
        """When the client was run, which on a busy machine can be long before it is served."""
        started = number(self.fields, "started")
        return None if started is None else time.time() - (time.clock_gettime(time.CLOCK_MONOTONIC) - started / 1000)

    def is_late(self) -> bool:
        """Whether the client has stopped waiting, so that the command may be running already."""
        return not self.has_answered and self._lateness() > 0

    def _deadline_passed_at(self) -> int | None:
        """The deadline on the file system's clock, once it has passed."""
        if not self.is_late():
            return None
        now = self.ws.worktree.clock()
        return now - int(self._lateness() * 1e9) - _CLOCK_LAG

    def _overtaken_at(self) -> int | None:
        """For a hook that no command waits for: its deadline, if another hook has given up since.

        Requests are served in order, so the next command's hook cannot give up before this one's deadline.
        """
        passed_at = self._deadline_passed_at()
        is_overtaken = passed_at and misses.was_missed_since(self.ws.worktree, self.ws.journal, passed_at)
        return passed_at if is_overtaken else None

    @property
    def environment(self) -> dict[str, str] | None:
        """The client's, which it sends only after a reply of `ASK_FOR_ENVIRONMENT`. Never store or log it."""
        if not self.fields.get("environment"):
            return None
        return {key.removeprefix("env."): value for key, value in self.fields.items() if key.startswith("env.")}

    def can_ask_for_environment(self) -> bool:
        return not self.fields.get("environment") and not self.is_late()

    def begin(self, entry: E, pid: int) -> E:
        """Opens an entry for what process `pid` is about to do."""
        ws, entry = self.ws, replace(entry, hooked=True)
        with ws.store.transaction():
            tip = ws.journal.checkpoints.tip()
            if tip and self.is_late():
                entry = self.begin_unseen(entry, pid)
                self._share_overtaken_changes(entry, tip, with_new_files=False)
                return entry
            entry = recording.begin(ws, entry, pid, self.hints(holds_command=True))
            if not (self.is_late() and self._is_unsettled()):
                return entry
            if (checkpoint := ws.journal.checkpoints.newest()) != tip:
                self._share_overtaken_changes(entry, checkpoint, with_new_files=True)
            return ws.journal.update(entry, missed=True)

    def _is_unsettled(self) -> bool:
        return bool(self.ws.store.state(self.ws.journal.checkpoints.newest()).unsettled)

    def _share_overtaken_changes(self, entry: Entry, checkpoint: Checkpoint, *, with_new_files: bool) -> None:
        """Makes an entry a candidate for what a checkpoint found in its unsettled paths, while the entry ran already.

        If the checkpoint ended another command, new files are more likely that command's.
        """
        store, journal = self.ws.store, self.ws.journal
        previous = journal.checkpoints.get(checkpoint.previous)
        if not (checkpoint.state and previous and previous.state):
            return
        old, new = store.state(previous), store.state(checkpoint)
        for _, _, found in journal.changes.at(checkpoint.id) if new.unsettled else ():
            doubtful = [path for path in found if unsettled.covering(store.manifests, new, path)]
            if not with_new_files:
                doubtful = [
                    each for each in doubtful if paths.is_git_state(each) or store.manifests.lookup(old.manifest, each)
                ]
            journal.changes.add(checkpoint.id, entry.id, doubtful)

    def begin_unseen(self, entry: E, pid: int) -> E:
        """Opens an entry whose beginning was missed. The last checkpoint has to stand in for it."""
        with self.ws.store.transaction():
            tip = self.ws.journal.checkpoints.tip()
            if tip is None:
                return recording.begin(self.ws, replace(entry, hooked=True, missed=True), pid, self.hints())
            self.ws.store.be_present()
            owner = entry.owner or processes.owner_of(pid)
            return self.ws.journal.add(replace(entry, hooked=True, missed=True, before=tip.id, owner=owner))

    def end(self, entry: E, exit: int | None) -> E:
        with self.ws.store.transaction():
            entry = recording.end(self.ws, entry, exit, self.hints(), self._called_at())
            if self._overtaken_at() and self._is_unsettled():
                return self.ws.journal.update(entry, missed=True)  # some of its changes may be the next command's
            return entry

    def end_unseen(self, entry: E) -> E:
        """Closes an entry whose end was missed. What has changed since may be its doing, or not."""
        with self.ws.store.transaction():
            return self.end(self.ws.journal.update(entry, missed=True), None)
