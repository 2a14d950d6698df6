"""Whether restored ignored files may get their recorded mtimes. `make` must never trust a stale output."""

import os

from git_ckpt import paths
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.plan import Plan
from git_ckpt.scope import survey
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store


def may_keep_times(repo: Repository, store: Store, current: State, goal: Goal, plan: Plan) -> bool:
    """Not if changed outputs stay behind: an old mtime on a generated header would make them look fresh."""
    if not any(step.want and (step.contents or step.want.tier == Tier.VAULT) for step in plan.steps):
        return False  # no mtime is at stake
    left = store.manifests.changes(goal.source.manifest, goal.state.manifest)
    return (
        not any(gap.kind == "watched" for gap in plan.gaps)
        and all(store.objects.lookup(current.staged.tree, path) for path, _, _ in left)  # tracked, so no output
        and not _skipped_outputs_changed(repo, store.manifests, current, goal.time)
    )


def _skipped_outputs_changed(repo: Repository, manifests: Manifests, current: State, since: float) -> bool:
    """Whether a skipped build directory, such as cargo's, has been written to."""
    for root in survey.roots(manifests, current, Tier.SKIPPED):
        if paths.split(root.path)[1] in survey.OUTPUT_DIRECTORIES:
            for directory, _, names in os.walk(os.path.join(os.fsencode(repo.root), root.path)):
                changed = (files.signature(os.fsdecode(os.path.join(directory, name))) for name in names)
                if any(each and each[-1] > since * 1e9 for each in changed):
                    return True
    return False
