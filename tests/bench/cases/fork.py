"""Fork a project with a real, ignored `node_modules`."""

import statistics

import trees
from lab import Lab, settle
from report import Row, versus, within
from sandbox import check
from tools import Ckpt, Copy


def fork(lab: Lab) -> list[Row]:
    """`fork` of the `node_modules` project, against a copy of its directory."""
    times: dict[str, list[float]] = {Ckpt.label: [], Copy.label: []}
    with lab.temporary_tree() as box:
        tool = Ckpt(lab.copy_node(box))
        original = tool.root.parent / "original"  # with no vault in its git directory
        box.run("cp", "-a", ".", original)
        saved = tool.first_save()
        # Nothing is deleted between runs: a file system is slow to give out inodes that it has just freed.
        for run in range(lab.slow_runs):
            forked, copied = (tool.root.parent / f"{name}-{run}" for name in ("fork", "copy"))
            settle()
            times[Ckpt.label].append(tool.box.run("git", "ckpt", "fork", saved.name, forked).seconds)
            settle()
            times[Copy.label].append(box.run("cp", "-a", original, copied).seconds)
        check(trees.fingerprint(forked) == trees.fingerprint(copied), "the fork differs from a copy")
    medians = {label: statistics.median(samples) for label, samples in times.items()}
    return versus("`fork` of the `node_modules` project", medians, {Copy.label: within(1.5)})
