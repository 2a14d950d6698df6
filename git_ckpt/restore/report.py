"""What a restore did, or would do, and what it leaves standing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from git_ckpt.enabling import enabled_since
from git_ckpt.git.head import Head
from git_ckpt.journal.entries import COMMAND, OUTSIDE, TOOL, Effect, Entry
from git_ckpt.workspace import Workspace

# A fact: the time before which gc has forgotten entries.
FORGOTTEN_BEFORE = "forgotten_before"


_MOST_LOOKED_UP = 2000  # for more paths than this, reading the whole interval is quicker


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


def origins_of(
    ws: Workspace, changed: Sequence[bytes], since: int | None, steps: Collection[int] | None = None
) -> list[Origin]:
    """Who changed each path, or failing that anything below it, after checkpoint `since`."""
    if since is None:
        return [Origin()] * len(changed)
    by_path = defaultdict(list)
    for change in ws.journal.changes("checkpoint > ?", since) if len(changed) > _MOST_LOOKED_UP else ():
        by_path[change.path].append(change)
    alone = cache(lambda entry: Origin((entry,)))

    def origin(path: bytes) -> Origin:
        rows = (
            by_path.get(path)
            or ws.journal.changes("path = ? AND checkpoint > ?", path, since)
            or ws.journal.changes("path > ? AND path < ? AND +checkpoint > ?", path + b"/", path + b"0", since)
        )
        if steps is not None:
            rows = [row for row in rows if row.checkpoint in steps]
        if len(rows) == 1:
            return alone(rows[0].entry)
        return Origin(tuple(sorted({row.entry for row in rows})), len({row[:2] for row in rows}) < len(rows))

    return list(map(origin, changed))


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
    # The shell kept the text of these lines from us, so what they did beyond the files is unknown.
    if ws.journal.newest(f"{later} AND details LIKE ?", since, '%"unread": true%'):
        return "some"
    return "full" if hooked and not missed and enabled is not None and max(enabled, forgotten) <= since else "some"


def entries_of(ws: Workspace, ids: Iterable[int]) -> dict[int, Entry]:
    return {id: entry for id in set(ids) if (entry := ws.journal.get(id))}
