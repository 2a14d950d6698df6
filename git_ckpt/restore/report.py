"""What a restore did, or would do, and what it leaves standing."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from git_ckpt.config.enabling import enabled_since
from git_ckpt.git.head import Head
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import OUTSIDE, Effect, Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.paths import ancestors
from git_ckpt.store.manifest import Difference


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


# What the journal can tell of an interval: who changed each path, and how much it saw.

_Candidate = tuple[int, bytes, int]  # a checkpoint, a path below the one in question or else nothing, and an entry


def origins_of(
    journal: Journal, changed: Sequence[bytes], since: int | None, steps: Collection[int] | None = None
) -> list[Origin]:
    """Who changed each path, or failing that anything below it, after checkpoint `since`."""
    if since is None:
        return [Origin()] * len(changed)
    found: dict[bytes, list[_Candidate]] = {path: [] for path in changed}
    for at, entry, paths in journal.changes.since(since) if found else ():
        candidate = at, b"", entry
        for path in filter(found.__contains__, paths):
            found[path].append(candidate)
    if directories := {path for path, candidates in found.items() if not candidates}:
        for at, entry, paths in journal.changes.since(since):
            for directory, path in _inside(directories, paths):
                found[directory].append((at, path, entry))

    @cache
    def origin(*candidates: _Candidate) -> Origin:
        counted = [each for each in candidates if steps is None or each[0] in steps]
        return Origin(
            tuple(sorted({entry for _, _, entry in counted})), len({each[:2] for each in counted}) < len(counted)
        )

    return [origin(*found[path]) for path in changed]


def attributed(
    journal: Journal, differences: Sequence[Difference], since: int | None, steps: Collection[int] | None = None
) -> list[Changed]:
    origins = origins_of(journal, [path for path, _, _ in differences], since, steps)
    return [
        Changed._make((path, "modify" if old and new else "create" if new else "delete", origin))
        for (path, old, new), origin in zip(differences, origins, strict=True)
    ]


def _inside(directories: set[bytes], ordered: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each path with each of the directories that it is in, at a cost that goes by whichever are fewer."""
    if len(ordered) < len(directories):
        yield from ((top, path) for path in ordered for top in directories.intersection(ancestors(path)))
        return
    for top in directories:
        yield from (
            (top, path) for path in ordered[bisect_left(ordered, top + b"/") : bisect_left(ordered, top + b"0")]
        )


def coverage(repo: Repository, journal: Journal, since: float) -> str:
    """How much of what ran after a time the journal saw."""
    return journal.coverage(since, enabled_since(repo))
