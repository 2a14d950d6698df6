"""What a restore did, or would do, and what it leaves standing."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from git_ckpt.enabling import enabled_since
from git_ckpt.git.head import Head
from git_ckpt.journal.entries import COMMAND, OUTSIDE, TOOL, Effect, Entry
from git_ckpt.workspace import Workspace

# A fact: the time before which gc has forgotten entries.
FORGOTTEN_BEFORE = "forgotten_before"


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

    @property
    def is_exact(self) -> bool:
        return not (self.gaps or self.effects)

    def sources(self, origin: Origin) -> list[str]:
        return list(dict.fromkeys(self.entries[id].source for id in origin.entries)) or [OUTSIDE]


def origin_of(ws: Workspace, path: bytes, since: int | None, steps: Collection[int] | None = None) -> Origin:
    """Who changed a path, or failing that anything below it, after checkpoint `since`."""
    if since is None:
        return Origin()
    rows = ws.journal.changes("path = ? AND checkpoint > ?", path, since) or ws.journal.changes(
        "path > ? AND path < ? AND +checkpoint > ?", path + b"/", path + b"0", since
    )
    rows = [row for row in rows if steps is None or row.checkpoint in steps]
    if len(rows) == 1:
        return Origin((rows[0].entry,))
    per_change = Counter(row[:2] for row in rows)
    return Origin(tuple(sorted({row.entry for row in rows})), max(per_change.values(), default=0) > 1)


def coverage(ws: Workspace, since: float) -> str:
    """How much of what ran after a time the journal saw."""
    running = ws.journal.running()
    first = ws.journal.newest("began <= ?", since)
    later = f"id >= {first.id if first else 0} AND (ended IS NULL OR ended > ?)"
    is_recorded = f"+kind IN ('{COMMAND}', '{TOOL}')"
    missed = ws.journal.newest("missed AND ended > ?", since) or any(entry.missed for entry in running)
    if not (
        missed
        or any(entry.kind in (COMMAND, TOOL) for entry in running)
        or ws.journal.newest(f"{is_recorded} AND {later}", since)
    ):
        return "none"
    hooked = any(entry.hooked for entry in running) or ws.journal.newest(f"hooked AND {later}", since)
    enabled, forgotten = enabled_since(ws.repo), ws.facts.get(FORGOTTEN_BEFORE) or 0
    return "full" if hooked and not missed and enabled is not None and max(enabled, forgotten) <= since else "some"


def entries_of(ws: Workspace, ids: Iterable[int]) -> dict[int, Entry]:
    return {id: entry for id in set(ids) if (entry := ws.journal.get(id))}
