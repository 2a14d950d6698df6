"""Plans how to put back the files that entries changed outside the workspace. It changes none of them."""

import os
import stat
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.journal.outside_files import History, OutsideFile, Unsaved, Version
from git_ckpt.outside import versions
from git_ckpt.outside.saver import NotSavedError, Saver
from git_ckpt.outside.zones import SKIPPED_NAMES, Zone, Zones
from git_ckpt.platform import processes
from git_ckpt.restore.report import Gap, Origin
from git_ckpt.store.vault import Vault


class Step(NamedTuple):
    path: bytes
    now: Version | None  # its content is saved
    want: Version | None
    is_in_place: bool  # the file itself is rewritten, so that its other names change with it
    origin: Origin


class OutsidePlan:
    """Takes each change back, if the file is still as that change left it.

    When `resuming`, a file that may be half done is replaced whatever it holds. Like any other, it is saved first.
    """

    def __init__(
        self, vault: Vault, saver: Saver, zones: Zones, histories: Mapping[bytes, History], *, resuming: bool
    ) -> None:
        self._vault = vault
        self._saver = saver
        self._zones = zones
        self._histories = histories
        self._is_resuming = resuming
        self.steps: dict[bytes, Step] = {}
        self.gaps: dict[bytes, Gap] = {}
        self.harmless: dict[bytes, Unsaved] = {}
        for path in sorted(histories):  # so a directory comes before what is in it
            try:
                self._plan(path)
            except OSError as error:
                self._leave(path, "denied", f"it cannot be read: {error.strerror}")
        self._leave_open_databases()
        for step in reversed(list(self.steps.values())):
            if versions.is_directory(step.now) and not versions.is_directory(step.want):
                self._check_emptied(step)

    def _origin(self, path: bytes) -> Origin:
        return Origin(tuple(id for id, _ in self._histories[path]))

    def _leave(self, path: bytes, kind: str, reason: str) -> None:
        self.steps.pop(path, None)
        self.gaps[path] = Gap(kind, path, reason, self._origin(path))

    def _plan(self, path: bytes) -> None:
        changes = [file for _, file in self._histories[path]]
        if unsaved := next((file.unsaved for file in changes if file.unsaved), None):
            if unsaved.is_harmless:
                self.harmless[path] = unsaved
            else:
                self._leave(path, "outside", unsaved.value)
            return
        if isinstance(zone := self._zones.of(path), Unsaved):  # it has become so since
            self._leave(path, "outside", zone.value)
            return
        now = versions.look(path)
        if now and now.size <= self._saver.most:
            now = versions.hashed(path, now)
        is_in_place = _is_changed_in_place(changes, now)
        want = now
        for change in reversed(changes):
            if versions.is_same_content(want, change.new) or (
                self._is_resuming and (is_in_place or _is_half_done(change, now))
            ):
                want = change.old
            elif not versions.is_same_content(want, change.old):
                self._leave(path, "conflict", "it has changed again since, and stays as it is")
                return
        if not versions.is_same(now, want):
            self._add(Step(path, now, want, is_in_place and _needs_same_file(path, now, want), self._origin(path)))

    def _add(self, step: Step) -> None:
        if step.want and not self._has_parent(step.path):
            self._leave(step.path, "blocked", "its directory is gone, or has been replaced by a symlink or a file")
        elif step.want and step.want.hash and not self._is_stored(step.want):
            self._leave(step.path, "outside", "its saved content has expired, or is damaged")
        else:
            try:
                now = step.now and self._saver.save(step.now, partial(versions.content, step.path, step.now))
            except NotSavedError:
                self._leave(step.path, "blocked", "it cannot be saved first, so it stays as it is")
                return
            if versions.is_same_content(now, step.now):
                self.steps[step.path] = step
            else:
                self._leave(step.path, "changed", "it changed while it was being saved")

    def _has_parent(self, path: bytes) -> bool:
        parent = paths.parent(path)
        if parent in self.steps:
            return versions.is_directory(self.steps[parent].want)
        return parent == paths.TOP or versions.is_directory(versions.look(parent))

    def _is_stored(self, version: Version) -> bool:
        hash = bytes.fromhex(version.hash)
        try:
            self._vault.verify(hash)
        except DamageError:
            return False
        self._vault.fresh.add(hash)  # making room for what it replaces must not take it
        return True

    def _leave_open_databases(self) -> None:
        """A SQLite database and its side files go back together or not at all, and never while they are in use."""
        databases = set(filter(paths.is_sqlite, {paths.sqlite_unit(path)[0] for path in self.steps}))
        users = {paths.TOP + path: pid for path, pid in processes.open_files(paths.TOP)} if databases else {}
        for database in databases:
            unit = paths.sqlite_unit(database)
            for path in filter(self.steps.__contains__, unit):
                if pid := users.get(database):
                    self._leave(path, "database", f"{processes.name_of(pid)} (pid {pid}) has the database open")
                elif not self.gaps.keys().isdisjoint(unit):
                    self._leave(path, "database", "another of the database's files cannot be put back")

    def _check_emptied(self, step: Step) -> None:
        """A directory goes only if all in it does. What stays in it for a reason of its own needs no second gap."""
        try:
            names = [name for name in os.listdir(step.path) if os.fsdecode(name) not in SKIPPED_NAMES]
        except OSError as error:
            self._leave(step.path, "denied", f"it cannot be read: {error.strerror}")
            return
        inside = (paths.join(step.path, name) for name in names)
        staying = [path for path in inside if path not in self.steps or self.steps[path].want]
        if staying and (step.want or any(self._is_unexplained(path) for path in staying)):
            self._leave(step.path, "conflict", "something else has been put in it since, so it stays")
        elif staying:
            del self.steps[step.path]

    def _is_unexplained(self, path: bytes) -> bool:
        return path not in self._histories and self._zones.of(path) is Zone.SAVED


def _is_changed_in_place(changes: Sequence[OutsideFile], now: Version | None) -> bool:
    """Whether the file that is there now is the very one that the entries changed, and not one linked in since."""
    sides = [side for change in changes for side in (change.old, change.new)]
    return bool(now and stat.S_ISREG(now.mode) and all(side and side.identity == now.identity for side in sides))


def _is_half_done(change: OutsideFile, now: Version | None) -> bool:
    """A directory gets its mode last, and what is in the way of one is removed first."""
    concerns_a_directory = versions.is_directory(change.old) or versions.is_directory(change.new)
    return concerns_a_directory and (now is None or versions.is_directory(now))


def _needs_same_file(path: bytes, now: Version | None, want: Version | None) -> bool:
    """Otherwise a new file is renamed over it, which cannot be left half done."""
    if now is None or want is None:
        return False
    parent = paths.parent(path)
    can_replace = os.access(parent, os.W_OK) and os.stat(parent).st_dev == now.device and now.uid == os.geteuid()
    return now.links > 1 or now.hash == want.hash or not can_replace
