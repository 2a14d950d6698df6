"""Starts commands under the observer. `observer_log` reads what it saw.

docs/internals/observer.md describes the program and its options.
"""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass

from git_ckpt.journal.outside_files import Unsaved
from git_ckpt.outside.zones import PRIVATE_NAMES, SKIPPED_NAMES, Zone, Zones
from git_ckpt.platform.installation import PACKAGE
from git_ckpt.platform.observation import PROGRAM

DEFAULT_BUDGET = 1 << 30
DEFAULT_DEADLINE = 5.0


@dataclass(frozen=True)
class Plan:
    """What the observer does with each path. `inside` comes first; among the others, the longest prefix decides."""

    inside: Sequence[str]  # changes are logged
    save: Sequence[str] = ()  # the old file is saved, as it is for a path that no list holds
    private: Sequence[str] = ()  # the file is named, and never saved
    skip: Sequence[str] = ()  # left out
    private_names: Sequence[str] = ()  # globs for any one name in a path that would be saved
    skipped_names: Sequence[str] = ()
    ours: Sequence[str] = ()  # programs that pass unlogged, with their children
    budget: int = DEFAULT_BUDGET  # bytes saved between two marks
    deadline: float = DEFAULT_DEADLINE  # seconds for which the supervisor may make no progress

    def options(self) -> list[str]:
        lists = {
            "--inside": self.inside,
            "--save": self.save,
            "--private": self.private,
            "--skip": self.skip,
            "--private-name": self.private_names,
            "--skip-name": self.skipped_names,
            "--ours": self.ours,
            "--budget": [str(self.budget)],
            "--deadline": [str(round(self.deadline * 1000))],
        }
        return [word for option, values in lists.items() for value in values for word in (option, value)]


def logs_in(own_dir: str) -> str:
    """Where a worktree's logs lie, each in a directory of its own."""
    return os.path.join(own_dir, "observer")


def plan(zones: Zones, search_path: str | None, budget: int = DEFAULT_BUDGET) -> Plan:
    launchers = [
        os.path.join(PACKAGE, "git-ckpt-hook"),
        os.path.join(sysconfig.get_path("scripts"), "git-ckpt"),
        shutil.which("git-ckpt", path=search_path),
    ]
    return Plan(
        inside=zones.inside,
        save=[prefix for prefix, zone in zones.prefixes.items() if zone is Zone.SAVED],
        private=[prefix for prefix, zone in zones.prefixes.items() if isinstance(zone, Unsaved)],
        skip=[prefix for prefix, zone in zones.prefixes.items() if zone is Zone.SKIPPED],
        private_names=list(PRIVATE_NAMES),
        skipped_names=SKIPPED_NAMES,
        ours=list(dict.fromkeys(filter(None, launchers))),
        budget=budget,
    )


def command_line(how: Plan, log: str, words: Sequence[str]) -> list[str]:
    """`log` is a directory for this run alone. It is made if need be; its parent must exist."""
    return [PROGRAM, "--log", os.path.abspath(log), *how.options(), "--", *words]
