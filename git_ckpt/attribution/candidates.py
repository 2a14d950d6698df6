"""Finds which commands may have made each change, by weighing the claims of all that were running.

`weigh` decides when a checkpoint finds the change. `review` looks again when a command ends, since only then
is it known how its writes were spread over its whole run.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.attribution.changes import Candidate
from git_ckpt.attribution.conduct import Conduct, Reach
from git_ckpt.attribution.lines import conduct_of_line
from git_ckpt.attribution.timing import Claim, Judge, Run
from git_ckpt.attribution.writes import Interval, Write
from git_ckpt.journal import origins
from git_ckpt.journal.entries import BACKGROUND, FOREGROUND, RESTORE, SHELL, TOOL, CommandEntry, Entry, OutsideEntry
from git_ckpt.journal.journal import E, Journal
from git_ckpt.journal.origins import End, Outside, Witness
from git_ckpt.journal.redact import is_whole_line
from git_ckpt.store.store import Store

_RECENT_CHECKPOINTS = 3
_RECENT_SECONDS = 600
_LONGEST_OVERLAP = 300  # seconds; a command that runs longer beside another is taken for a server
_MOST_REVIEWED = 500  # checkpoints

Candidates = tuple[Candidate, ...]


def conduct_of(root: str, entry: Entry) -> Conduct:
    if entry.kind == RESTORE:
        return Conduct(Reach.ANYTHING)
    is_label = isinstance(entry, CommandEntry) and entry.is_label
    if entry.source != SHELL or is_label or not is_whole_line(entry.command):
        return Conduct()
    return _cached_conduct(entry.command, os.path.normpath(os.path.join(root, entry.directory)), root, entry.began)


@lru_cache(32)
def _cached_conduct(line: str, directory: str, root: str, _began: float) -> Conduct:
    """The time is only part of the cache's key: the scripts that a line runs may differ from one run to the next."""
    return conduct_of_line(line, directory, root)


class _Claimant(NamedTuple):
    entry: Entry
    conduct: Conduct
    judge: Judge
    is_left_running: bool
    is_ending: bool
    recent: set[bytes]  # if it is left running, the paths that it has lately been a candidate for

    def strength(self, claim: Claim, path: bytes, *, may_be_routine: bool) -> tuple[Claim, bool]:
        """Of two equal claims, one from the background is the weaker, unless the path keeps changing."""
        return claim, not self.is_left_running or (may_be_routine and path in self.recent)

    def may_be_a_server(self, claim: Claim) -> bool:
        is_at_work = not self.conduct.is_endless and (claim == Claim.NAMED or self.conduct.reach > Reach.UNKNOWN)
        return self.is_left_running and not is_at_work

    def shares_doubt(self, write: Write) -> bool:
        """Something that was left running is no suspect for every edit of the day. An editor is, for its files."""
        is_its_file = self.conduct.runs_editor and (write.path in self.conduct.edited or write.was_saved_by_editor)
        return self.is_ending or not self.is_left_running or is_its_file


def weigh(
    root: str,
    journal: Journal,
    now: float,
    entries: Sequence[Entry],
    writes: Sequence[Write],
    git_state: Sequence[bytes],
    witness: Witness,
) -> dict[Candidates, list[bytes]]:
    """Groups a checkpoint's changes by their candidates. `entries` are those that were running, and may have acted."""
    claimants = [_claimant(root, journal, now, entry, writes, witness) for entry in entries]
    grouped: dict[Candidates, list[bytes]] = defaultdict(list)
    sole = claimants[0] if len(claimants) == 1 and not (claimants[0].is_left_running or witness.is_doubtful) else None
    # The usual case is one command, whose changes are nearly all its own. There can be a great many of them.
    if sole:
        grouped[(sole.entry.id,)], writes = sole.judge.own_and_rest()
    for write in writes:
        claims = [each.judge.claim(write) for each in claimants]
        if max(claims) == Claim.DOUBTFUL:
            grouped[_doubters(claimants, claims, write)].append(write.path)
        else:
            grouped[_strongest(claimants, claims, write.path, witness, write)].append(write.path)
    for path in git_state:
        claims = [each.judge.claim_to_git_state(path) for each in claimants]
        if max(claims) == Claim.DOUBTFUL:
            ids = [each.entry.id for each, claim in zip(claimants, claims, strict=True) if claim]
            grouped[(*ids, Outside(may_be_edits=True))].append(path)
        else:
            grouped[_strongest(claimants, claims, path, witness)].append(path)
    return grouped


def _claimant(
    root: str, journal: Journal, now: float, entry: Entry, writes: Sequence[Write], witness: Witness
) -> _Claimant:
    conduct = conduct_of(root, entry)
    is_ending, is_left_running = entry.id in witness.ending, entry.role == BACKGROUND
    end = witness.end if witness.end and witness.end.entry == entry.id else None
    run = Run(
        began=entry.began,
        until=end.time if end else now,
        has_finished=end is not None and not end.was_stopped,
        was_seen_to_begin=not entry.missed,
        is_left_running=is_left_running,
        may_have_waited=entry.kind == TOOL,
    )
    recent = _recent_paths(journal, now, entry) if is_left_running else set()
    return _Claimant(entry, conduct, Judge(conduct, run, writes), is_left_running, is_ending, recent)


def _recent_paths(journal: Journal, now: float, entry: Entry) -> set[bytes]:
    recent = journal.checkpoints.since(now - _RECENT_SECONDS, _RECENT_CHECKPOINTS)
    rows = journal.changes.since(recent[-1].id - 1) if recent else ()
    return {path for _, id, changed in rows if id == entry.id for path in changed}


def _doubters(claimants: Sequence[_Claimant], claims: Sequence[Claim], write: Write) -> Candidates:
    ids = [each.entry.id for each, claim in zip(claimants, claims, strict=True) if claim and each.shares_doubt(write)]
    return *ids, Outside(may_be_edits=bool(ids), shows_editor=write.was_saved_by_editor)


def _strongest(
    claimants: Sequence[_Claimant], claims: Sequence[Claim], path: bytes, witness: Witness, write: Write | None = None
) -> Candidates:
    claim = max(claims)
    if claim == Claim.NONE:
        return (Outside(),)
    winners = claimants
    if len(claimants) > 1:
        # No server deletes its own database, and what goes during `git clean` is git's work.
        is_wiped = bool(write and write.is_deletion) and (
            paths.is_database(path) or any(each.conduct.changes_git and not each.is_left_running for each in claimants)
        )
        strengths = [
            each.strength(its_claim, path, may_be_routine=not is_wiped)
            for each, its_claim in zip(claimants, claims, strict=True)
        ]
        winners = [each for each, strength in zip(claimants, strengths, strict=True) if strength == max(strengths)]
    ids = [each.entry.id for each in winners]
    is_unlike_a_server = all(each.may_be_a_server(claim) for each in winners) and not (write and write.is_output)
    if witness.is_doubtful or is_unlike_a_server:
        return *ids, Outside()
    return (*ids,)


# Looking again at the end


Found = Mapping[int, Mapping[bytes, Sequence[Entry]]]  # for each checkpoint, the candidates for each path


def review(store: Store, journal: Journal, entry: E, end: End) -> E:
    """Gives a command that has just ended the changes that its whole run shows to be its own."""
    root = store.repo.root
    conduct = conduct_of(root, entry)
    if conduct.only_reads or conduct.is_endless or entry.missed:
        return entry
    was_left_running = entry.role == BACKGROUND
    # A command that ends soon after one other began was no server. The two merely overlapped.
    overlapped = isinstance(entry, CommandEntry) and entry.passed == 1 and end.time - entry.began <= _LONGEST_OVERLAP
    found = _found_since(journal, entry)

    def is_in_question(checkpoint: int, path: bytes) -> bool:
        candidates = found[checkpoint].get(path, ())
        if not candidates or any(origins.is_settled(each) or each.parent == entry.id for each in candidates):
            return False
        is_outside = any(isinstance(each, OutsideEntry) for each in candidates)
        return entry.id in (each.id for each in candidates) or overlapped or (was_left_running and is_outside)

    writes = {
        write: at for at in found for write in _writes_found_at(store, journal, at) if is_in_question(at, write.path)
    }
    everyone = (each for by_path in found.values() for candidates in by_path.values() for each in candidates)
    heard_editor = any(isinstance(each, OutsideEntry) and each.editor for each in everyone)
    run = Run(
        entry.began,
        end.time,
        not end.was_stopped,
        heard_editor=heard_editor,
        is_left_running=was_left_running,
        may_have_waited=entry.kind == TOOL,
    )
    judge = Judge(conduct, run, list(writes))
    own = [write for write in writes if judge.claim(write) >= Claim.LIKELY]

    # What is stopped after it wrote nothing but logs and bundles was a server after all.
    has_worked = any(not write.is_output or write.path in conduct.targets for write in own)
    if was_left_running and end.was_stopped and not (overlapped or has_worked):
        return entry
    claimed = [(writes[write], write.path) for write in own]
    claimed += (
        (at, path)
        for at in found
        for path in filter(paths.is_git_state, found[at])
        if is_in_question(at, path) and judge.claim_to_git_state(path) >= Claim.LIKELY
    )
    _record(root, journal, entry, found, claimed)
    return journal.update(entry, role=FOREGROUND) if was_left_running else entry


def _found_since(journal: Journal, entry: Entry) -> Found:
    found: dict[int, dict[bytes, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    rows = list(journal.changes.since(entry.before))
    entries = journal.get_many(row.entry for row in rows)
    for checkpoint, id, changed in rows:
        for path in changed if id in entries else ():
            found[checkpoint][path].append(entries[id])
    return dict(list(found.items())[-_MOST_REVIEWED:])


def _record(root: str, journal: Journal, entry: Entry, found: Found, claimed: Iterable[tuple[int, bytes]]) -> None:
    """The entry takes what was in doubt. It shares what another command has, unless that one names it or ran git."""
    sole: dict[int, list[bytes]] = defaultdict(list)
    shared: dict[int, list[bytes]] = defaultdict(list)
    for checkpoint, path in claimed:
        others = [each for each in found[checkpoint][path] if each.id != entry.id]
        if any(isinstance(each, OutsideEntry) for each in others):
            sole[checkpoint].append(path)
        elif not any(conduct_of(root, each).explains(path) for each in others):
            shared[checkpoint].append(path)
    for checkpoint, changed in sole.items():
        origins.give(journal, checkpoint, entry.id, changed)
    for checkpoint, changed in shared.items():
        journal.changes.add(checkpoint, entry.id, changed)


def only_served(store: Store, journal: Journal, entry: Entry, steps: Mapping[int, Collection[bytes]]) -> bool:
    """Whether some changes of an entry that was left running are all a server's routine, which nobody regrets."""
    targets = conduct_of(store.repo.root, entry).targets
    for checkpoint in sorted(steps):
        routine = {
            write.path
            for write in _writes_found_at(store, journal, checkpoint)
            if write.is_output and not (write.is_deletion and write.path in targets)
        }
        if not routine.issuperset(steps[checkpoint]):
            return False
    return True


def _writes_found_at(store: Store, journal: Journal, id: int) -> Iterator[Write]:
    checkpoint = journal.checkpoints.get(id)
    previous = journal.checkpoints.get(checkpoint.previous) if checkpoint else None
    if checkpoint and checkpoint.state and previous and previous.state:
        before, after = store.state(previous).manifest, store.state(checkpoint).manifest
        interval = Interval(store.repo.root, store.manifests, before, previous.time, checkpoint.time)
        yield from (Write(interval, *difference) for difference in store.manifests.changes(before, after))
