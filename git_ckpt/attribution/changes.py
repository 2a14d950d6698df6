"""Writes down who made the changes that a checkpoint found.

The plain cases are decided here. Timing is weighed only if a command was running, because loading that takes time.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from git_ckpt.attribution.writes import Interval, Write
from git_ckpt.journal import origins
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import HOST, RESTORE
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.origins import Outside, Witness
from git_ckpt.store.manifest import Difference

Candidate = int | Outside  # an entry's number, or an outside entry that is yet to be made


def attribute(
    journal: Journal,
    now: float,
    interval: Interval,
    files: Sequence[Difference],
    git_state: Sequence[bytes],
    witness: Witness,
) -> dict[Candidate, list[bytes]]:
    """The paths that each candidate may have changed, for the checkpoint that is being taken. It writes nothing."""
    running = journal.running()
    parents = {entry.parent for entry in running}
    active = [entry for entry in running if entry.role != HOST and entry.id not in parents]
    by_candidate: dict[Candidate, list[bytes]] = defaultdict(list)

    # A restore knows what it wrote, and an agent's edit tool has said what it would.
    if witness.restore:
        changed = (*(path for path, _, _ in files), *git_state)
        by_candidate[witness.restore] = [path for path in changed if path in witness.restored]
    for entry in active:
        if named := set(entry.named_paths).difference(witness.restored):
            changed = (*(path for path, _, _ in files), *git_state)
            by_candidate[entry.id] = [path for path in changed if path in named]
    if explained := set().union(*by_candidate.values()):
        files = [difference for difference in files if difference[0] not in explained]
        git_state = [path for path in git_state if path not in explained]

    # A restore that was killed is the only kind whose writes have to be guessed.
    commands = [each for each in active if not each.named_paths and (each.kind != RESTORE or each.id in witness.ending)]
    if commands and (files or git_state):
        from git_ckpt.attribution import candidates

        writes = [Write(interval, *difference) for difference in files]
        grouped = candidates.weigh(interval.root, journal, now, commands, writes, git_state, witness)
        for group, paths in grouped.items():
            for candidate in group:
                by_candidate[candidate] += paths
    else:
        by_candidate[Outside()] = [*(path for path, _, _ in files), *git_state]
    return by_candidate


def record(journal: Journal, checkpoint: Checkpoint, by_candidate: Mapping[Candidate, list[bytes]]) -> None:
    for candidate, paths in by_candidate.items():
        if paths:
            id = candidate if isinstance(candidate, int) else origins.add_outside(journal, checkpoint, candidate)
            journal.changes.add(checkpoint.id, id, paths)
