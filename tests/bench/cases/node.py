"""Save and restore a real, ignored `node_modules`."""

import shutil
import statistics
from collections import defaultdict

import trees
from disk import disk_use, size_of
from lab import Lab, present, settle
from report import NO_SLOWER, Row, Target, faster, versus
from sandbox import check
from tools import Ckpt, Copy, GitForced, Restic, Saved, Tool

FULL_SIZE = "its full size"


def node_modules(lab: Lab) -> list[Row]:
    """The first save of `node_modules`, then its restore after `rm -rf`, also once `gc` has compressed it."""
    saves, restores, compressed = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(lab.slow_runs):
        for kind in present(Ckpt, GitForced, Restic, Copy):
            with lab.temporary_tree() as box:
                tool = kind(lab.copy_node(box))
                saved = tool.first_save()
                saves[kind.label].append(saved.cost.seconds)
                restores[kind.label].append(_delete_and_restore(tool, saved))
                if kind is Ckpt:
                    tool.box.run("git", "ckpt", "gc")
                    compressed[kind.label].append(_delete_and_restore(tool, saved))
    return [
        *versus(
            "First `save` of `node_modules`",
            _medians(saves),
            {GitForced.label: NO_SLOWER, Restic.label: faster(1.5), Copy.label: None},
        ),
        *versus(
            "`restore` of a deleted `node_modules`",
            _medians(restores),
            {GitForced.label: NO_SLOWER, Restic.label: None, Copy.label: None},
        ),
        *versus("The same, compressed", _medians(restores | compressed), {GitForced.label: NO_SLOWER}),
    ]


def _delete_and_restore(tool: Tool, saved: Saved) -> float:
    before = trees.fingerprint(tool.root)
    shutil.rmtree(tool.root / "node_modules")
    settle()
    seconds = tool.restore(saved).seconds
    check(trees.fingerprint(tool.root) == before, f"{tool.label} did not restore node_modules")
    return seconds


def node_disk(lab: Lab) -> list[Row]:
    """The disk that a save of `node_modules` takes after `gc`."""
    sizes: dict[str, float] = {}
    with lab.temporary_tree() as box:
        lab.copy_node(box)
        sizes[FULL_SIZE] = size_of(box.cwd / "node_modules")
        if present(Restic):
            restic = Restic(box)
            restic.save()
            sizes[Restic.label] = size_of(restic.store)
        if present(Ckpt):
            ckpt, before = Ckpt(box), sum(disk_use(box).values())
            ckpt.save()
            ckpt.box.run("git", "ckpt", "gc")
            sizes[Ckpt.label] = sum(disk_use(box).values()) - before
    targets = {FULL_SIZE: Target("a third", factor=1 / 3), Restic.label: Target("no more", factor=1)}
    return versus("Disk for `node_modules`, after `gc`", sizes, targets, "bytes")


def _medians(samples: dict[str, list[float]]) -> dict[str, float]:
    return {label: statistics.median(times) for label, times in samples.items()}
