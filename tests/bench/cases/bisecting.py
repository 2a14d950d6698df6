"""What a step of `bisect` costs in a long journal, with a test that takes no time."""

import json
import statistics
import time
from itertools import pairwise
from pathlib import Path

from lab import Lab, present, product_python
from report import Row, faster
from sandbox import Sandbox, check
from tools import Ckpt

ENTRIES = 10_000
FILES = 10_000
BREAKS_AT = 6_150  # long_history.py numbers its edits, and each 50th goes into one file
TEST = f"""
    date +%s.%N >> "$0"
    awk -F '[(,]' '/step/ && $2 >= {BREAKS_AT} {{ exit 1 }}' package0/module0/blamed.c
"""


def steps_of(box: Sandbox, *words: str) -> tuple[list[float], str]:
    """The seconds until each run of the test, from the start or the run before. Also what was printed."""
    log = box.cwd.parent / "runs"
    log.write_text("")
    start = time.time()
    output = box.run(*words, "sh", "-c", TEST, log).stdout
    return [later - earlier for earlier, later in pairwise([start, *map(float, log.read_text().split())])], output


def ours(box: Sandbox) -> list[float]:
    steps, output = steps_of(box, "git", "ckpt", "bisect", "--json", "--good", "1", "--")
    check(json.loads(output)["entry"] == BREAKS_AT + 1, "bisect found the wrong entry")  # the save was entry 1
    return steps


def gits(box: Sandbox) -> list[float]:
    box.run("git", "bisect", "start", "same", "main")
    steps, _ = steps_of(box, "git", "bisect", "run")
    found = box.run("git", "rev-list", "--count", "main..refs/bisect/bad").stdout
    check(int(found) == BREAKS_AT, "git bisect found the wrong commit")
    box.run("git", "bisect", "reset")
    return steps


def bisect(lab: Lab) -> list[Row]:
    """`bisect` of 10,000 entries in 10,000 files, against `git bisect run` on the same history."""
    if not present(Ckpt):
        return [Row("A step of `bisect`")]
    with lab.temporary_tree() as box:
        lab.generate(box, FILES)
        box.run(product_python(), Path(__file__).parents[1] / "long_history.py", str(ENTRIES))
        box.run("git", "worktree", "add", "--quiet", "--detach", "../peer", "same")
        runs = [(ours(box), gits(box.at(box.cwd.parent / "peer"))) for _ in range(lab.slow_runs)]
    first, last, whole = (statistics.median(pick(steps) for steps, _ in runs) for pick in (_first, _last, sum))
    gits_last, gits_whole = (statistics.median(pick(steps) for _, steps in runs) for pick in (_last, sum))
    neighbours = "A step of `bisect` between neighbours"
    return [
        Row(neighbours, last, f"its first, which writes {FILES:,} files", first, faster(10)),
        Row(neighbours, last, "`git bisect run`", gits_last),
        Row(f"`bisect` of {ENTRIES:,} entries", whole, "`git bisect run`", gits_whole),
    ]


def _first(steps: list[float]) -> float:
    return steps[0]


def _last(steps: list[float]) -> float:
    return statistics.median(steps[-3:])
