"""Works out which checkpoints are past `gc.max_days` or `gc.max_count`, and which worktrees are gone for good."""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence

from git_ckpt.capture.retention import DAY
from git_ckpt.config.loader import Config
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import worktrees

REMOVED_SINCE = "removed_since"  # a fact of a workspace: when a gc first found its worktree gone


def abandoned_workspaces(repo: Repository, journal: Journal, cutoff: float, clock: float) -> set[str]:
    """Workspaces whose worktree has been gone since the cutoff. Until then, its last state may still be wanted."""
    abandoned = set()
    present = worktrees.present(repo, journal)
    for workspace in journal.workspaces():
        facts = journal.of_workspace(workspace).facts
        if workspace in present:
            facts.set(REMOVED_SINCE, None)
            continue
        since = min(facts.get(REMOVED_SINCE) or clock, clock)
        facts.set(REMOVED_SINCE, since)
        if since <= cutoff:
            abandoned.add(workspace)
    return abandoned


def _times_left(checkpoints: Sequence[Checkpoint]) -> dict[int, float]:
    """When the workspace left each checkpoint's state, which is when the next one was taken.

    A wrong clock may have stamped any of them, so their order decides. A time that is earlier than one before it
    is moved up to that. A time in the future is replaced by the next that is not, and until there is one, omitted.
    """
    tomorrow = time.time() + DAY
    times: dict[int, float] = {}
    latest = 0.0
    undated = []
    for checkpoint in checkpoints:
        if checkpoint.previous is not None:
            undated.append(checkpoint.previous)
        if checkpoint.time <= tomorrow:
            latest = max(latest, checkpoint.time)
            times.update(dict.fromkeys(undated, latest))
            undated.clear()
    return times


def expired_checkpoints(
    journal: Journal, config: Config, abandoned: Collection[str], now: float
) -> tuple[list[Checkpoint], dict[str, float]]:
    """The live checkpoints past gc.max_days or gc.max_count, and the time up to which each workspace's entries are.

    A checkpoint ages from when the workspace left it, since the state before today's mistake may be months old.
    """
    cutoff = now - config["gc.max_days"] * DAY
    everything = journal.checkpoints.all_in_repository()
    times_left = _times_left(everything)
    horizons = {each: math.inf if each in abandoned else cutoff for each in journal.workspaces()}
    expired = []
    newer: Counter[str] = Counter()
    for checkpoint in (each for each in reversed(everything) if each.state):
        workspace = checkpoint.workspace
        is_old = times_left.get(checkpoint.id, math.inf) <= cutoff
        is_surplus = newer[workspace] >= int(config["gc.max_count"])
        if is_old or is_surplus or workspace in abandoned:
            expired.append(checkpoint)
        if is_surplus:
            horizons[workspace] = max(horizons.get(workspace, cutoff), times_left.get(checkpoint.id, cutoff))
        newer[workspace] += 1
    return expired, horizons
