"""What a restore did, or would do, and what it leaves standing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from git_ckpt.git.head import Head
from git_ckpt.journal.entries import OUTSIDE, Effect, Entry


class Origin(NamedTuple):
    entries: tuple[int, ...] = ()  # every candidate, oldest first
    is_unsure: bool = False  # some change to the path has more than one candidate


class Changed(NamedTuple):
    path: bytes
    action: str  # create, modify or delete
    origin: Origin


def action_of(old: object, new: object) -> str:
    return "modify" if old and new else "create" if new else "delete"


class Gap(NamedTuple):
    kind: str
    path: bytes | None
    reason: str
    origin: Origin = Origin()
    is_final: bool = False  # trying again later will not help, whatever its kind suggests


class LeftRunning(NamedTuple):
    """A process that an undone entry started, and that has outlived it."""

    entry: int
    pid: int
    command: str


class Compared(NamedTuple):
    """How a `[[state]]`, such as a database, compares with its capture."""

    name: str
    outcome: str  # same, drifted, restored, failed or unknown
    captured: int | None  # the entry whose capture it was compared with


class Report(NamedTuple):
    verb: str  # restore, undo, redo, revert...
    subject: str  # the checkpoint's name
    taken_back: Sequence[Entry]  # for an undo or a revert
    time: float  # of the checkpoint
    entry: int | None  # the restore's own; None in a dry run
    coverage: str
    head_then: Head
    head_was: Head  # before the restore
    head_now: Head
    index_restored: bool
    is_mix: bool  # only a part was asked for, and the rest differs from the checkpoint
    changes: Sequence[Changed]
    kept: Sequence[bytes]  # left as they are on purpose
    gaps: Sequence[Gap]
    effects: Sequence[Effect]
    entries: Mapping[int, Entry]  # all that the rest refers to
    states: Sequence[Compared] = ()
    refs: Sequence[Changed] = ()  # by their full names; the stash stack is `refs/stash`
    git_files: Sequence[Changed] = ()  # `config`, `hooks/NAME` and the like, and `operation` for a merge or rebase
    unsure: Sequence[bytes] = ()  # those of `kept` that may be a person's own edits
    notes: Sequence[str] = ()  # sentences about things that are worth knowing, and are no gap
    running: Sequence[LeftRunning] = ()
    is_passed_over: bool = False  # the undo could do nothing, and the next one goes on past its entries
    observed: str | None = None  # how many of the commands ran under the observer: full, some or none; None if none ran

    @property
    def changes_anything(self) -> bool:
        changes_git = self.refs or self.git_files or self.index_restored or self.head_now != self.head_was
        return bool(self.changes or changes_git or any(state.outcome == "restored" for state in self.states))

    @property
    def is_exact(self) -> bool:
        return not (self.gaps or self.effects)

    def sources(self, origin: Origin) -> list[str]:
        return list(dict.fromkeys(self.entries[id].source for id in origin.entries)) or [OUTSIDE]
