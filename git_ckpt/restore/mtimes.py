"""Whether restored ignored files may get their recorded mtimes. `make` must never trust a stale output."""

import os

from git_ckpt import files, paths
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.plan import Plan
from git_ckpt.scope import reasons
from git_ckpt.store.items import Tier
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace


def may_keep_times(ws: Workspace, current: State, goal: Goal, plan: Plan) -> bool:
    """Not if changed outputs stay behind: an old mtime on a generated header would make them look fresh."""
    if not any(step.want and (step.contents or step.want.tier == Tier.VAULT) for step in plan.steps):
        return False  # no mtime is at stake
    left = ws.manifests.changes(goal.source.manifest, goal.state.manifest)
    return (
        not any(gap.kind == "watched" for gap in plan.gaps)
        and all(ws.objects.lookup(current.staged.tree, path) for path, _, _ in left)  # tracked, so no output
        and not _skipped_outputs_changed(ws, current, goal.time)
    )


def _skipped_outputs_changed(ws: Workspace, current: State, since: float) -> bool:
    """Whether a skipped build directory, such as cargo's, has been written to."""
    from git_ckpt.scope import survey

    for root in survey.roots(ws, current, Tier.SKIPPED):
        if paths.split(root.path)[1] in reasons.OUTPUT_DIRECTORIES:
            for directory, _, names in os.walk(os.path.join(os.fsencode(ws.repo.root), root.path)):
                changed = (files.signature(os.fsdecode(os.path.join(directory, name))) for name in names)
                if any(each and each[-1] > since * 1e9 for each in changed):
                    return True
    return False
