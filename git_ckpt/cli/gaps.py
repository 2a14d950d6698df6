"""Gaps for people, where there is no report to hold them: in a fork, an isolated run or a promoted commit."""

from collections import defaultdict
from collections.abc import Sequence

from git_ckpt.cli.console import Console, escape
from git_ckpt.cli.words import fold
from git_ckpt.restore.report import Gap


def gap_lines(console: Console, heading: str, gaps: Sequence[Gap]) -> list[str]:
    groups: dict[str, list[bytes]] = defaultdict(list)
    for gap in gaps:
        groups[gap.reason] += filter(None, [gap.path])
    lines = [
        f"  {', '.join(fold(found, most=4))}: {escape(reason)}" if found else f"  {escape(reason)}"
        for reason, found in groups.items()
    ]
    return [console.paint(heading, "bold"), *lines] if lines else []


def show_gaps(console: Console, heading: str, gaps: Sequence[Gap], *, aside: bool = False) -> None:
    """Even when asked for quiet. With `aside`, standard output is a command's."""
    if not console.wants_json:
        lines = gap_lines(console, heading, gaps)
        console.write("".join(f"{line}\n" for line in lines), 2 if aside or console.is_quiet else 1)
