"""Save and restore a real, ignored `node_modules`."""

import shutil
import statistics
from collections import defaultdict

import trees
from lab import Lab, present, settle
from report import NO_SLOWER, Row, faster, versus
from sandbox import check
from tools import Ckpt, Copy, GitForced, Restic


def node_modules(lab: Lab) -> list[Row]:
    """The first save of `node_modules`, then its restore after `rm -rf`, which checks the save."""
    saves, restores = defaultdict(list), defaultdict(list)
    for _ in range(lab.slow_runs):
        for kind in present(Ckpt, GitForced, Restic, Copy):
            with lab.temporary_tree() as box:
                tool = kind(lab.copy_node(box))
                before = trees.fingerprint(tool.root)
                saved = tool.first_save()
                saves[kind.label].append(saved.cost.seconds)
                shutil.rmtree(tool.root / "node_modules")
                settle()
                restores[kind.label].append(tool.restore(saved).seconds)
                check(trees.fingerprint(tool.root) == before, f"{kind.label} did not restore node_modules")
    return [
        *versus(
            "First `save` of `node_modules`",
            _medians(saves),
            {GitForced.label: NO_SLOWER, Restic.label: faster(1.5), Copy.label: None},
        ),
        *versus(
            "`restore` of a deleted `node_modules`",
            _medians(restores),
            {GitForced.label: faster(1.3), Restic.label: None, Copy.label: None},
        ),
    ]


def _medians(samples: dict[str, list[float]]) -> dict[str, float]:
    return {label: statistics.median(times) for label, times in samples.items()}
