"""Rows of results, their targets, and the Markdown that shows them."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lab import product_python
from sandbox import Failed, Sandbox, installed
from tools import Ckpt

MEGABYTE = 1_000_000
VERSION_COMMANDS = {
    "git-ckpt": "--version",
    "git": "--version",
    "jj": "--version",
    "watchman": "--version",
    "restic": "version",
    "bash": "--version",
    "zsh": "--version",
    "fish": "--version",
}


def show(value: float | None, unit: str = "seconds") -> str:
    if value is None:
        return ""
    if unit == "count":
        return f"{value:.0f}"
    if unit == "bytes" and value < MEGABYTE:
        return f"{value / 1000:.{2 if value < 10_000 else 0}f} kB"
    if unit == "bytes":
        return f"{value / MEGABYTE:.{1 if value < 100 * MEGABYTE else 0}f} MB"
    if value >= 1:
        return f"{value:.2f} s"
    return f"{value * 1000:.{0 if value >= 0.1 else 1}f} ms"


@dataclass(frozen=True)
class Target:
    """The product's figure may be at most `factor` times the peer's, plus `allowance`."""

    text: str
    factor: float = 0
    allowance: float = 0


NO_SLOWER = Target("no slower", factor=1)


def faster(times: float) -> Target:
    return Target(f"{times} times faster", factor=1 / times)


def within(times: float) -> Target:
    return Target(f"within {times} times", factor=times)


def under_kilobytes(limit: int) -> Target:
    return Target(f"under {limit} kB", allowance=limit * 1000)


def under_megabytes(limit: int) -> Target:
    return Target(f"under {limit} MB", allowance=limit * MEGABYTE)


@dataclass(frozen=True)
class Row:
    work: str
    product: float | None = None
    peer_name: str = ""
    peer: float | None = None
    target: Target | None = None
    unit: str = "seconds"
    problem: str = ""

    @property
    def ratio(self) -> float | None:
        """Above 1 when the product is the faster."""
        if self.peer is None or self.product is None or min(self.peer, self.product) <= 0:
            return None
        return self.peer / self.product

    @property
    def verdict(self) -> str:
        if self.problem:
            return self.problem
        if self.product is None:
            return "skipped: git-ckpt is missing"
        if self.peer_name and self.peer is None:
            return f"skipped: {self.peer_name} is missing"
        if self.target is None:
            return ""
        limit = self.target.factor * (self.peer or 0) + self.target.allowance
        return "yes" if self.product <= limit else "**no**"


def versus(
    work: str, figures: Mapping[str, float], targets: Mapping[str, Target | None], unit: str = "seconds"
) -> list[Row]:
    """One row for each peer in `targets`."""
    return [Row(work, figures.get(Ckpt.label), peer, figures.get(peer), goal, unit) for peer, goal in targets.items()]


def describe_machine(box: Sandbox, data: Path) -> dict[str, str]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = {
        "CPU": f"{cpu[1] if cpu else platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "Kernel": f"{platform.system()} {platform.release()}",
        "File system": box.run("df", "--output=fstype", data).stdout.split()[-1],
        "python": _version(box, product_python(), "--version"),
    }
    for program, option in VERSION_COMMANDS.items():
        facts[program] = _version(box, program, option) if installed(program) else "missing"
    return facts


def _version(box: Sandbox, program: str, option: str) -> str:
    try:
        number = re.search(r"\d+(\.\d+)+", box.run(program, option).stdout)
    except Failed:
        return "unknown"
    return number[0] if number else "unknown"


def markdown(rows: list[Row], machine: Mapping[str, str]) -> str:
    table = [["Work", Ckpt.label, "Peer", "Peer's figure", "Peer / git ckpt", "Target", "Met"], ["---"] * 7]
    for row in rows:
        ratio = f"{row.ratio:.2f}" if row.ratio else ""
        figures = [show(row.product, row.unit), row.peer_name, show(row.peer, row.unit), ratio]
        table.append([row.work, *figures, row.target.text if row.target else "", row.verdict])
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    return "\n".join([*lines, "", *(f"- {name}: {fact}" for name, fact in machine.items())])
