"""Scan, save and restore on the Linux tree, with no daemon."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trees
from lab import Lab, present, product_python, settle
from report import NO_SLOWER, Row, faster, versus, within
from sandbox import Result, check, installed
from tools import Ckpt, Committer, Git, Jj, JjAlone, Tool

FLOOR_SOURCE = Path(__file__).resolve().parents[1] / "floor.c"
TIME_A_SCAN = """
import os, sys, time
sys.path.append(sys.argv[2])
from tables import first_walk

table = first_walk(os.fsencode(sys.argv[1]))
start = time.perf_counter()
changed = table.scan()
seconds = time.perf_counter() - start
assert not changed, "the scan found a change where there was none"
probe = os.path.join(sys.argv[1], "probe")
open(probe, "x").close()
try:
    assert table.scan(), "the scan missed a new file"
finally:
    os.remove(probe)
print(seconds)
"""


def scan(lab: Lab) -> list[Row]:
    """The C scan against a bare walk, both timed from inside their process."""
    with lab.temporary_tree() as box:
        lab.clone(box)
        count = sum(1 for _ in trees.files(box.cwd))
        program = lab.scratch / "floor"

        def product() -> float:
            settle()  # The last run's probe changed the root.
            return float(lab.box.run(product_python(), "-c", TIME_A_SCAN, box.cwd, FLOOR_SOURCE.parent).stdout)

        def floor() -> float:
            seen, seconds = box.run(program, box.cwd, str(len(os.sched_getaffinity(0)))).stdout.split()
            check(int(seen) == count, f"the floor saw {seen} of {count} files")
            return float(seconds)

        trials = {Ckpt.label: product} if present(Ckpt) else {}
        if installed("cc"):
            box.run("cc", "-O2", "-pthread", "-o", program, FLOOR_SOURCE)
            trials["C floor"] = floor
        return versus("C scan of Linux, nothing changed", lab.medians(trials), {"C floor": within(1.25)})


def save_unchanged(lab: Lab) -> list[Row]:
    """Save with nothing changed."""
    times = _in_turn(lab, checked_save)
    return versus(
        "`save`, Linux, nothing changed", times, {Git.label: NO_SLOWER, Jj.label: faster(1.2), JjAlone.label: None}
    )


def save_10(lab: Lab) -> list[Row]:
    """Save with ten files changed."""
    times = _in_turn(lab, edit_and_save)
    return versus(
        "`save`, Linux, 10 files changed", times, {Git.label: NO_SLOWER, Jj.label: faster(2), JjAlone.label: None}
    )


def save_touched(lab: Lab) -> list[Row]:
    """Save after every file got a new mtime, and ten of them new content."""

    def trial(tool: Committer) -> float:
        trees.touch_all(tool.root)
        trees.edit(tool.ten)
        trees.fingerprint(tool.root)  # So that no tool waits for the disk.
        settle()
        return checked_save(tool)

    trials = {kind.label: partial(trial, lab.linux(kind)) for kind in present(Ckpt, Jj)}
    times = lab.medians(trials, lab.slow_runs, warm_up=False)
    return versus("`save`, Linux, every file touched", times, {Jj.label: faster(2)})


def first_save(lab: Lab) -> list[Row]:
    """The first save in a fresh clone, against `jj git init`."""

    def trial(kind: type[Committer]) -> float:
        with lab.temporary_tree() as box:
            tool = kind(lab.clone(box))
            saved = tool.first_save()
            tool.check_saved(saved)
            return saved.cost.seconds

    trials = {kind.label: partial(trial, kind) for kind in present(Ckpt, Jj)}
    times = lab.medians(trials, lab.slow_runs, warm_up=False)
    return versus("First `save`, fresh Linux clone", times, {Jj.label: faster(3)})


def restore_10(lab: Lab) -> list[Row]:
    """Restore over ten unsaved edits."""
    times = _in_turn(lab, lambda tool: edit_and_restore(tool).seconds)
    return versus(
        "`restore`, Linux, 10 files", times, {Git.label: NO_SLOWER, Jj.label: faster(1.5), JjAlone.label: None}
    )


def checked_save(tool: Committer) -> float:
    saved = tool.save()
    tool.check_saved(saved)
    return saved.cost.seconds


def edit_and_save(tool: Committer) -> float:
    trees.edit(tool.ten)
    return checked_save(tool)


def edit_and_restore(tool: Tool) -> Result:
    saved = tool.save()
    before = [path.read_bytes() for path in tool.ten]
    trees.edit(tool.ten)
    result = tool.restore(saved)
    check([path.read_bytes() for path in tool.ten] == before, f"{tool.label} did not restore the files")
    return result


def _in_turn(lab: Lab, trial: Callable[[Committer], float]) -> dict[str, float]:
    trials = {kind.label: partial(trial, lab.linux(kind)) for kind in present(Ckpt, Git, Jj, JjAlone)}
    return lab.medians(trials)
