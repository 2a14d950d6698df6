"""Reads back all that a restore touched, which also makes the checkpoint after it."""

from collections.abc import Sequence

from git_ckpt import paths
from git_ckpt.capture import checkpoint
from git_ckpt.capture.checkpoint import pin
from git_ckpt.capture.hints import Hints, Written
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.origins import Witness
from git_ckpt.restore.git_plan import GitPlan
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Gap
from git_ckpt.store.items import Item, Reason, Tier, same_content
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace


def read_back(
    ws: Workspace,
    entry: int,
    goal: State,
    plan: Plan,
    git_plan: GitPlan,
    written: Sequence[Written],
    known_gaps: Sequence[Gap],
) -> tuple[Checkpoint, list[Gap]]:
    """Returns the checkpoint after restore `entry`, and a gap for whatever is not as `goal` has it."""
    touched, failed = plan.touched, {gap.path for gap in known_gaps}
    if failed:  # what happened there is not the restore's work
        touched = {path: want for path, want in touched.items() if failed.isdisjoint((path, *paths.ancestors(path)))}
    witness = Witness(restore=entry, restored=touched.keys() | git_plan.journal_paths())
    hints = Hints(
        is_complete=True,
        paths=[step.path for step in plan.steps] + plan.respelled(),
        included=goal.included,
        written=[each for each in written if _is_plainly_ignored(ws.store.manifests, goal, each)],
    )
    after = checkpoint.take(ws, hints, witness)
    state = ws.store.state(after)
    differing = [path for path, _, _ in ws.store.manifests.diff(goal.manifest, state.manifest) if path in touched]
    # A restored file can be over the budget. It is read all the same, so that it can be compared.
    if demoted := [
        path
        for path in differing
        if (item := ws.store.manifests.lookup(state.manifest, path)) and item.tier == Tier.WATCHED
    ]:
        state = pin(ws.worktree, ws.store, state, demoted)[0]
        after = checkpoint.add(ws.store, ws.journal, state, witness)

    gaps = [
        Gap("changed", path, "it does not read back as it was written")
        for path in differing
        if not _is_done(ws.store.manifests, state, path, touched[path])
    ]
    return after, gaps + git_plan.verify(state)


def _is_plainly_ignored(manifests: Manifests, goal: State, written: Written) -> bool:
    """As `node_modules` is. In any other directory, tiers and blob ids have to be worked out afresh."""
    if written.item.reason != Reason.IGNORED or manifests.totals(written.item).files[Tier.GIT]:
        return False
    return not any(paths.is_within(root, written.path) for root in goal.nested)


def _is_done(manifests: Manifests, state: State, path: bytes, want: Item | None) -> bool:
    found = manifests.lookup(state.manifest, path)
    if found is None and want:  # a restored .ckpt.toml may have it skipped from now on
        return manifests.nearest(state.manifest, path)[1].is_skipped
    if found and want and (found.is_skipped or want.is_directory):
        return found.is_skipped or (found.is_directory and found.mode == want.mode)
    return same_content(found, want)
