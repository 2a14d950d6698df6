"""What a restore did, or would do, and what it leaves standing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from git_ckpt.git.head import Head
from git_ckpt.journal.entries import OUTSIDE, Effect, Entry


class Origin(NamedTuple):
    entries: tuple[int, ...] = ()  # every candidate, oldest first
    is_unsure: bool = False  # some change to the path has more than one


class Changed(NamedTuple):
    path: bytes
    action: str  # create, modify or delete
    origin: Origin


class Gap(NamedTuple):
    kind: str
    path: bytes | None
    reason: str
    origin: Origin = Origin()


class Compared(NamedTuple):
    """A named state beyond the files."""

    name: str
    outcome: str  # same, drifted, restored, failed or unknown
    captured: int | None  # the entry whose capture it was held against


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

    @property
    def is_exact(self) -> bool:
        return not (self.gaps or self.effects)

    def sources(self, origin: Origin) -> list[str]:
        return list(dict.fromkeys(self.entries[id].source for id in origin.entries)) or [OUTSIDE]
