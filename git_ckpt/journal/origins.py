"""Decides which entries may have made each change. The evidence is timing: see docs/origins.md."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from git_ckpt.journal.entries import BACKGROUND, COMMAND, FOREGROUND, HOST, OUTSIDE, RESTORE, Entry, Journal
from git_ckpt.store.checkpoints import Checkpoint, Checkpoints

_OUTSIDE = 0  # stands for the outside entry until it is known to be needed
_RECENT_CHECKPOINTS = 3
_RECENT_SECONDS = 600
_BRIEF_SECONDS = 300


class Witness(NamedTuple):
    """What the taker of a checkpoint knows beyond which entries are running."""

    ending: Collection[int] = ()  # entries that this checkpoint ends
    is_doubtful: bool = False  # a boundary was not seen, so something outside may have had a turn as well
    restore: int | None = None  # a restore, and exactly what it wrote
    restored: Collection[bytes] = ()


def attribute(
    journal: Journal, checkpoints: Checkpoints, checkpoint: Checkpoint, changed: Sequence[bytes], witness: Witness
) -> None:
    """Records the candidates for each path that `checkpoint` found changed."""
    running = journal.running()
    parents = {entry.parent for entry in running}
    active = [entry for entry in running if entry.role != HOST and entry.id not in parents]
    named = defaultdict(list)
    for entry in active:
        for path in entry.files:
            named[path].append(entry.id)
    present = [
        entry
        for entry in active
        if not entry.files and (entry.id in witness.ending or (entry.role == FOREGROUND and entry.kind != RESTORE))
    ]
    general = [entry.id for entry in present]
    if witness.is_doubtful or all(entry.role == BACKGROUND for entry in present):
        general.append(_OUTSIDE)
    kept_changing = _kept_changing(journal, checkpoints, checkpoint, [e for e in active if e.role == BACKGROUND])

    def candidates(path: bytes) -> Iterable[int]:
        if witness.restore and path in witness.restored:
            return (witness.restore,)
        return named.get(path) or (*general, *kept_changing.get(path, ()))

    rows = [(path, entry) for path in changed for entry in candidates(path)]
    outside = _OUTSIDE
    if any(entry == _OUTSIDE for _, entry in rows):
        now = checkpoint.time
        entry = Entry(OUTSIDE, OUTSIDE, began=now, ended=now, before=checkpoint.previous, after=checkpoint.id)
        outside = journal.add(entry).id
    journal.add_changes((checkpoint.id, path, entry or outside) for path, entry in rows)


def _kept_changing(
    journal: Journal, checkpoints: Checkpoints, checkpoint: Checkpoint, background: list[Entry]
) -> dict[bytes, set[int]]:
    """For each path, the background commands that seem to keep changing it.

    That is those that were lately its candidates. A path that nobody in the foreground accounts for,
    twice running, is laid at every background command's door as well.
    """
    if not background:
        return {}
    recent = checkpoints.select(
        "workspace = ? AND id < ? AND time > ? ORDER BY id DESC LIMIT ?",
        *(checkpoint.workspace, checkpoint.id, checkpoint.time - _RECENT_SECONDS, _RECENT_CHECKPOINTS),
    )
    if not recent:
        return {}
    since, ids = recent[-1].id, {entry.id for entry in background}
    outside = {entry.id for entry in journal.select("+kind = ? AND after >= ?", OUTSIDE, since)}
    claims, unexplained = defaultdict(set), defaultdict(list)
    for change in journal.changes("checkpoint >= ?", since):
        if change.entry in ids:
            claims[change.path].add(change.entry)
        elif change.entry in outside:
            unexplained[change.path].append(change.checkpoint)
    for path, when in unexplained.items():
        if len(when) > 1 and path not in claims:
            claims[path] = {entry.id for entry in background if (entry.before or 0) < when[0]}
    return claims


def enclosing(running: Sequence[Entry], lineage: Iterable[str]) -> list[Entry]:
    """The running entries that a process is inside of, innermost first."""
    if not running:
        return []
    return [entry for owner in lineage for entry in reversed(running) if entry.owner == owner and entry.kind == COMMAND]


def send_to_background(journal: Journal, others: Iterable[Entry]) -> None:
    """Something unrelated to these entries has begun, so those that are commands have been left running."""
    for entry in others:
        if entry.kind == COMMAND and entry.role != HOST and (passed := entry.details.get("passed", 0)) < 2:
            journal.update(entry, role=BACKGROUND, details={**entry.details, "passed": passed + 1})


def reconsider_background(journal: Journal, entry: Entry) -> Entry:
    """A command that ends soon after one other began was no server. The two merely overlapped."""
    if entry.role != BACKGROUND or entry.details["passed"] > 1 or time.time() - entry.began > _BRIEF_SECONDS:
        return entry
    settled = {each.id for each in journal.select("id > ?", entry.id) if each.files or each.kind == RESTORE}
    meanwhile = journal.changes("checkpoint > ?", entry.before)
    journal.add_changes((each.checkpoint, each.path, entry.id) for each in meanwhile if each.entry not in settled)
    return journal.update(entry, role=FOREGROUND)
