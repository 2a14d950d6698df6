"""Counts, times and lists of paths in a few words, for the command line and the MCP server."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence

from git_ckpt.escaping import escape

_FOLD_OVER = 3
_SPANS = (
    (365 * 86_400, "year"),
    (30 * 86_400, "month"),
    (86_400, "day"),
    (3600, "hour"),
    (60, "minute"),
    (1, "second"),
)


def count(number: int, noun: str) -> str:
    plural = noun.removesuffix("y") + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def ago(when: float) -> str:
    elapsed = time.time() - when
    return next(
        (f"{count(int(elapsed // span), unit)} ago" for span, unit in _SPANS if elapsed >= 2 * span), "just now"
    )


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def fold(paths: Iterable[str], notes: Mapping[str, str] = {}, most: int = 8) -> list[str]:
    """Paths, with each crowded directory as one. A path's note follows it, and a directory's if all in it agree."""
    groups = _groups(sorted(paths))
    phrases = []
    for name, members in groups[:most] if len(groups) > most + 1 else groups:
        details = [count(len(members), "file")] if len(members) > 1 else []
        member_notes = {notes.get(path, "") for path in members}
        if len(member_notes) == 1:
            details += filter(None, member_notes)
        phrases.append(f"{escape(name)} ({', '.join(details)})" if details else escape(name))
    if len(groups) > len(phrases):
        phrases.append(f"and {sum(len(members) for _, members in groups[most:]):,} more")
    return phrases


def _groups(paths: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    """Lone paths first, and then each crowded directory with its members."""
    by_top_directory: dict[str, list[str]] = {}
    for path in paths:
        by_top_directory.setdefault(path[: path.find("/") + 1] or path, []).append(path)
    groups: list[tuple[str, Sequence[str]]] = []
    for members in by_top_directory.values():
        if len(members) > _FOLD_OVER:
            groups.append((os.path.commonpath([members[0], members[-1]]) + "/", members))
        else:
            groups += ((path, [path]) for path in members)
    return sorted(groups, key=lambda group: len(group[1]) > 1)
