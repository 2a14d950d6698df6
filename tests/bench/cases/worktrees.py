"""Hooks in several worktrees of one repository at once."""

import json
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cases.shells import HOOKS, typist
from daemons import Hooks, hooked
from lab import Lab, present, settle
from report import Row, Target, within
from sandbox import Sandbox, check
from tools import Ckpt

AGENTS = 16
FILES = 1000
ARRIVING = 30_000
THINKING = 0.2  # Seconds between an agent's calls: far less than a model takes.


def sixteen_agents(lab: Lab) -> list[Row]:
    """Sixteen new worktrees start their daemons at once. Then the agent in each makes calls that edit a file."""
    if not present(Ckpt):
        return [Row(f"{AGENTS} worktrees")]
    with _worktrees(lab, AGENTS) as (hooks, boxes), ThreadPoolExecutor(AGENTS) as pool:
        alone = _work(hooks, hooks.box, lab.runs)
        first = list(pool.map(lambda box: hooks.agent_call(box=box), boxes))
        together = [each for times in pool.map(lambda box: _work(hooks, box, lab.runs), boxes) for each in times]
        journals = [json.loads(box.run("git", "ckpt", "log", "--json").stdout) for box in boxes]
    calls = [entry for entries in journals for entry in entries if entry["kind"] == "tool"]
    check(len(calls) == AGENTS * (lab.runs + 1), "the journals lack some of the calls")
    missed = sum(entry["missed"] for entry in calls)
    work, peer = f"{AGENTS} worktrees, an agent in each", "one agent alone, median"
    return [
        Row(f"{work}: calls missed, of {len(calls)}", missed, target=Target("none"), unit="count"),
        Row(f"{work}: slowest first hook", max(first)),
        Row(f"{work}: later hooks, median", statistics.median(together), peer, statistics.median(alone)),
        Row(f"{work}: later hooks, p99", statistics.quantiles(together, n=100)[-1], peer, statistics.median(alone)),
    ]


def _work(hooks: Hooks, box: Sandbox, calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        time.sleep(THINKING)
        times.append(hooks.agent_call(lambda: (box.cwd / "edited").write_bytes(os.urandom(1000)), box))
    return times


def busy_neighbour(lab: Lab) -> list[Row]:
    """A typed `true` in one worktree while another stores 30,000 new files, beside the same line alone."""
    work = f"A typed `true` while another worktree stores {ARRIVING:,} files"
    if not present(Ckpt):
        return [Row(work)]
    alone: list[float] = []
    beside: list[float] = []
    with _worktrees(lab, 1) as (hooks, (other,)), typist(hooks.box, "bash", HOOKS["bash"]) as line:
        other.run("git", "ckpt", "save")
        for run in range(lab.slow_runs):
            _add_files(other.cwd / f"arrived-{run}")
            alone += [line() for _ in range(lab.runs)]
            with ThreadPoolExecutor(1) as pool:
                saving = pool.submit(other.run, "git", "ckpt", "save")
                while not saving.done():
                    beside.append(line())
                saving.result()
    usual = statistics.median(alone)
    return [
        Row(f"{work}, median", statistics.median(beside), "alone", usual, within(3)),
        Row(f"{work}, slowest of {len(beside)}", max(beside), "alone", usual),
    ]


def _add_files(directory: Path) -> None:
    """Their content is random, so that none of it is stored already."""
    for number in range(ARRIVING):
        path = directory / str(number // 100) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1000))
    settle()


@contextmanager
def _worktrees(lab: Lab, count: int) -> Iterator[tuple[Hooks, list[Sandbox]]]:
    """A hooked repository, and linked worktrees that have had no checkpoint."""
    with lab.temporary_tree() as box, hooked(Ckpt(lab.generate(box, FILES))) as hooks:
        boxes = [hooks.box.at(box.cwd.parent / f"worktree-{number}") for number in range(count)]
        for each in boxes:
            box.run("git", "worktree", "add", "--detach", each.cwd)
        settle()
        try:
            yield hooks, boxes
        finally:
            for each in boxes:
                each.run("git", "ckpt", "daemon", "stop")
