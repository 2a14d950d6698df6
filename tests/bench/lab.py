"""Hand each tool its own scratch copy of an input, and time tools in turn."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import trees
from prepare import commit_everything
from sandbox import Sandbox, check, installed
from tools import Tool

T = TypeVar("T", bound=Tool)
Trial = Callable[[], float]

SLOW_RUNS = 3


def present(*kinds: type[T]) -> list[type[T]]:
    return [kind for kind in kinds if all(map(installed, kind.programs))]


def product_python() -> str:
    """The interpreter of the environment that the product is installed in."""
    launcher = shutil.which("git-ckpt")
    sibling = launcher and shutil.which("python", path=str(Path(launcher).resolve().parent))
    return sibling or sys.executable


def settle() -> None:
    """Flush the set-up's writes, and let its timestamps grow too old to be racy."""
    os.sync()
    time.sleep(1.1)


class Lab:
    """The inputs under `data` are only read. All work is done on copies under `scratch`."""

    def __init__(self, box: Sandbox, data: Path, scratch: Path, runs: int) -> None:
        self.box = box
        self.data = data
        self.scratch = scratch
        self.runs = runs
        self.slow_runs = min(runs, SLOW_RUNS)
        self._linux: dict[type[Tool], Any] = {}

    def linux(self, kind: type[T]) -> T:
        """A Linux clone that `kind` has saved before. Cases share it, since cloning is slow."""
        if kind not in self._linux:
            tool = kind(self.clone(self._new_tree()))
            tool.first_save()
            settle()
            tool.save()
            self._linux[kind] = tool
        shared: T = self._linux[kind]
        return shared

    @contextmanager
    def temporary_tree(self) -> Iterator[Sandbox]:
        box = self._new_tree()
        try:
            yield box
        finally:
            shutil.rmtree(box.cwd.parent)

    def clone(self, box: Sandbox) -> Sandbox:
        # No hard links: git renews the mtime of a pack whose objects are written again.
        box.run("git", "-c", "checkout.workers=0", "clone", "--no-hardlinks", self.input("linux"), ".")
        return self._refreshed(box)

    def copy_node(self, box: Sandbox) -> Sandbox:
        box.run("cp", "-a", f"{self.input('node')}/.", ".")
        return self._refreshed(box)

    def generate(self, box: Sandbox, count: int) -> Sandbox:
        trees.generate(box.cwd, count)
        commit_everything(box)
        return self._refreshed(box)

    def medians(self, trials: Mapping[str, Trial], runs: int = 0, warm_up: bool = True) -> dict[str, float]:
        """Run the trials in turn, so that the machine's drift falls on all of them alike."""
        os.sync()
        if warm_up:
            for trial in trials.values():
                trial()
        rounds = [{label: trial() for label, trial in trials.items()} for _ in range(runs or self.runs)]
        return {label: statistics.median(times[label] for times in rounds) for label in trials}

    def input(self, name: str) -> Path:
        check((self.data / name).is_dir(), f"{self.data / name} is missing: run prepare.py")
        return self.data / name

    def _new_tree(self) -> Sandbox:
        root = Path(tempfile.mkdtemp(dir=self.scratch)) / "tree"
        root.mkdir()
        return self.box.at(root)

    @staticmethod
    def _refreshed(box: Sandbox) -> Sandbox:
        settle()
        box.run("git", "update-index", "--refresh")
        return box
