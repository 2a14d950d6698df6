"""What the spare costs, in disk and in a hook's time, and how quickly it brings the Linux tree back."""

import os
import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import trees
from daemons import Hooks, hooked
from lab import Lab, settle
from report import Row, Target, versus, within
from sandbox import Sandbox, check
from tools import Ckpt

WITHOUT = "the same without a spare"
CLONE = "git clone, with its checkout"


def spare_hook(lab: Lab) -> list[Row]:
    """A begin hook on the Linux tree, with a spare and without."""
    rows = []
    with ExitStack() as stack:
        tools = {label: Ckpt(lab.clone(stack.enter_context(lab.temporary_tree()))) for label in (Ckpt.label, WITHOUT)}
        (own := tools[WITHOUT].root / ".git/ckpt").mkdir()
        (own / "config.toml").write_text("[spare]\nenabled = false\n")
        for tool in tools.values():
            tool.first_save()
        settle()
        hooks = {label: stack.enter_context(hooked(tool)) for label, tool in tools.items()}
        for work, edits in (("nothing changed", False), ("10 files changed", True)):
            trials = {label: partial(_call, hooks[label], tool.ten if edits else []) for label, tool in tools.items()}
            times = lab.medians(trials, runs=10 * lab.runs)  # the difference is small beside the noise
            rows += versus(f"Hook call with a spare, Linux, {work}", times, {WITHOUT: within(1.1)})
        check(not (own / "spare").exists(), "the spare was not off")
        check(_spare_of(tools[Ckpt.label].box).is_dir(), "the spare was not on")
    return rows


def _call(hooks: Hooks, edited: list[Path]) -> float:
    trees.edit(edited)
    seconds = hooks.call()
    time.sleep(0.05)  # An end hook does not wait; keep its work out of the next call's time.
    return seconds


def spare_disk(lab: Lab) -> list[Row]:
    """The disk that only the spare takes, against that of the store and git's objects."""
    rows = []
    for name, fill in (("Linux", lab.clone), ("the `node_modules` project", lab.copy_node)):
        with lab.temporary_tree() as box:
            Ckpt(fill(box)).first_save()
            counted: set[int] = set()
            repository = sum(_disk(box.cwd / ".git" / part, counted) for part in ("objects", "ckpt"))
            own = _disk(_spare_of(box), counted)
            target = Target("at most 2%", factor=0.02)
            rows.append(
                Row(f"Disk that only the spare takes, {name}", own, "store and objects", repository, target, "bytes")
            )
    return rows


def _spare_of(box: Sandbox) -> Path:
    return Path(box.env["HOME"], ".local/state/git-ckpt/spares", (box.cwd / ".git/ckpt/spare").read_text())


def _disk(top: Path, counted: set[int]) -> int:
    """The blocks of the files whose inodes have not been counted yet."""
    size = 0
    for status in map(os.lstat, top.rglob("*")):
        size += 0 if status.st_ino in counted else status.st_blocks * 512
        counted.add(status.st_ino)
    return size


def recover(lab: Lab) -> list[Row]:
    """`recover` of a deleted Linux tree, against a local clone of it."""
    times: dict[str, list[float]] = {Ckpt.label: [], CLONE: []}
    with lab.temporary_tree() as box:
        tool = Ckpt(lab.clone(box))
        trees.edit(tool.ten)
        tool.first_save()
        around = tool.box.at(tool.root.parent)
        # The tree is moved, not deleted: a file system is slow to give out inodes that it has just freed.
        for run in range(lab.slow_runs):
            lost = tool.root.rename(tool.root.with_name(f"lost-{run}"))
            settle()
            times[Ckpt.label].append(around.run("git", "ckpt", "recover", tool.root).seconds)
            settle()
            times[CLONE].append(around.run("git", "clone", "--quiet", lost, f"clone-{run}").seconds)
        check(trees.fingerprint(tool.root) == trees.fingerprint(lost), "the recovered tree differs")
    medians = {label: statistics.median(samples) for label, samples in times.items()}
    return versus("`recover`, Linux", medians, {CLONE: within(1.5)})
