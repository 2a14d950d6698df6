"""What commands cost on disk after `gc`, against a packed git commit of each. All that they cause is counted."""

import os
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trees
from daemons import hooked
from disk import disk_use
from lab import Lab
from prepare import commit_everything
from report import Row, under_kilobytes, within
from sandbox import Sandbox, check
from tools import Ckpt

COMMITS = "a git commit of each, after `git gc`"
Work = Callable[[Path, int], None]  # is given the root and the command's number


def _growth(box: Sandbox, before: dict[str, int], count: int) -> dict[str, float]:
    return {part: (size - before[part]) / count for part, size in disk_use(box).items()}


def _as_commands(box: Sandbox, work: Work, count: int) -> tuple[dict[str, float], int]:
    """Each command's cost by part, and the most that was added at any time. The first command is not counted."""
    with hooked(Ckpt(box)) as hooks:
        hooks.call(partial(work, box.cwd, 0))
    box.run("git", "ckpt", "gc")
    before, peak = disk_use(box), 0
    with hooked(Ckpt(box)) as hooks:
        for number in range(1, count + 1):
            hooks.call(partial(work, box.cwd, number))
            if number % max(count // 20, 1) == 0:
                with suppress(FileNotFoundError):  # a gc is at work
                    peak = max(peak, sum(disk_use(box).values()) - sum(before.values()))
    box.run("git", "ckpt", "gc")
    check(len(box.run("git", "reflog", "refs/ckpt/auto").stdout.splitlines()) > count, "checkpoints are missing")
    return _growth(box, before, count), peak


def _as_commits(box: Sandbox, work: Work, count: int) -> float:
    def commit(number: int) -> None:
        work(box.cwd, number)
        box.run("git", "commit", "--quiet", "--all", "--message", f"Change {number}")

    commit(0)
    box.run("git", "gc", "--quiet")
    before = disk_use(box)
    for number in range(1, count + 1):
        commit(number)
    box.run("git", "gc", "--quiet")
    return sum(_growth(box, before, count).values())


def ordinary_commands(lab: Lab) -> list[Row]:
    """1,000 commands, each of which adds a line to two of 1,000 small files."""
    count = 1000

    def work(root: Path, number: int) -> None:
        chosen = random.Random(number).sample(range(1000), 2)
        trees.edit([root / f"package0/module{each // 20}/file{each}.c" for each in chosen])

    with lab.temporary_tree() as box:
        parts, _ = _as_commands(lab.generate(box, 1000), work, count)
    with lab.temporary_tree() as box:
        peer = _as_commits(lab.generate(box, 1000), work, count)
    title = "Disk for each of 1,000 ordinary commands"
    rows = [Row(title, sum(parts.values()), COMMITS, peer, within(2), "bytes")]
    return rows + [Row(f"{title}: {part}", size, unit="bytes") for part, size in parts.items()]


def tracked_log(lab: Lab) -> list[Row]:
    """100 commands, each of which adds a line to a tracked file of 5 MB."""
    count = 100

    def filled(box: Sandbox) -> Sandbox:
        (box.cwd / "log.txt").write_text("".join(f"{os.urandom(24).hex()}\n" for _ in range(102_000)))
        commit_everything(box)
        return box

    def work(root: Path, _: int) -> None:
        trees.edit([root / "log.txt"])

    with lab.temporary_tree() as box:
        parts, peak = _as_commands(filled(box), work, count)
    with lab.temporary_tree() as box:
        peer = _as_commits(filled(box), work, count)
    title, target = "Disk for a line added to a tracked 5 MB file", under_kilobytes(100)
    return [
        Row(title, sum(parts.values()), COMMITS, peer, target, "bytes"),
        Row("The most that 100 of those commands took before `gc`", peak, unit="bytes"),
    ]
