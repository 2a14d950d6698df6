"""Questions to a long journal: who wrote each line, who added a text, and one page of the log."""

import json
import subprocess
import time
from pathlib import Path

from lab import Lab, present, product_python
from report import NO_SLOWER, Row, within
from sandbox import Sandbox, check
from tools import Ckpt

ENTRIES = 10_000
FEW_ENTRIES = 200
PAGE = ("git", "ckpt", "log", "--json", "-n", "100")  # what the VS Code extension's side view asks for
BLAMED = "package0/module0/blamed.c"
NOISE = 1.2


def until_first_line(box: Sandbox, *words: str) -> float:
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=box.cwd, env=box.env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
    check(line, f"{' '.join(words)} found nothing")
    return seconds


def check_agreement(box: Sandbox) -> None:
    """The edits' lines say which entry wrote them. The save was entry 1."""
    lines = json.loads(box.run("git", "ckpt", "blame", "--json", BLAMED).stdout)["lines"]
    written = [line for line in lines if "step(" in line["text"]]
    check(written and all(f"step({line['entry'] - 1}," in line["text"] for line in written), "blame is wrong")
    check(sum(line["commit"] is not None for line in lines) == len(lines) - len(written), "blame lacks commits")


def review(lab: Lab) -> list[Row]:
    """`blame`, `log -S` and a page of the side view, with 10,000 entries."""
    if not present(Ckpt):
        return [Row("`blame`")]
    with lab.temporary_tree() as box, lab.temporary_tree() as young:
        for tree, entries in ((box, ENTRIES), (young, FEW_ENTRIES)):
            lab.generate(tree, 1000)
            tree.run(product_python(), Path(__file__).parents[1] / "long_history.py", str(entries))
        check_agreement(box)
        commands = {
            "blame": ("git", "ckpt", "blame", BLAMED),
            "git blame": ("git", "blame", "same", "--", BLAMED),
            "python": (product_python(), "-c", "pass"),
            "first page": PAGE,
            "deep page": (*PAGE, "--before", str(ENTRIES // 10)),
        }
        trials = {name: lambda words=words: box.run(*words).seconds for name, words in commands.items()}
        times = lab.medians({**trials, "young page": lambda: young.run(*PAGE).seconds})
        text = f"edit{ENTRIES - 10};"
        searches = {
            "first result": lambda: until_first_line(box, "git", "ckpt", "log", "-S", text),
            "whole search": lambda: box.run("git", "ckpt", "log", "-S", text).seconds,
            "git search": lambda: box.run("git", "log", "--oneline", "-S", text, "same").seconds,
        }
        times |= lab.medians(searches, lab.slow_runs)
    allowed = 2 * times["git blame"] + times["python"]
    page = "A page of the side view"
    return [
        Row("`blame`, 200 versions", times["blame"], "twice `git blame`, plus Python's start", allowed, NO_SLOWER),
        Row("`blame`, 200 versions", times["blame"], "`git blame`", times["git blame"]),
        Row("`log -S`, its first result", times["first result"], "a page of `log`", times["first page"], within(2)),
        Row(f"`log -S`, all {ENTRIES:,} entries", times["whole search"], "`git log -S`", times["git search"]),
        Row(page, times["first page"], f"the same with {FEW_ENTRIES} entries", times["young page"], within(NOISE)),
        Row(
            f"{page}, {ENTRIES - ENTRIES // 10:,} back",
            times["deep page"],
            "the first page",
            times["first page"],
            within(NOISE),
        ),
    ]
