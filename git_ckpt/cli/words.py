"""Counts, times, paths and entries as a person in a hurry would want them."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence

from git_ckpt.cli.console import escape
from git_ckpt.journal.entries import OUTSIDE, Entry, PromptEntry, ToolEntry

SOURCE_STYLES = {"agent": "magenta", "shell": "cyan", "outside": "yellow", "ckpt": "blue", "unsure": "yellow"}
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


def clock(when: float) -> str:
    """The time of day, or the date if it was another day."""
    then = time.localtime(when)
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%b %d", then)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def title(entry: Entry) -> str:
    """What an entry did, escaped."""
    if entry.kind == OUTSIDE:
        return "not recorded: a checkpoint was missed" if entry.missed else "no recorded command"
    if isinstance(entry, PromptEntry):
        return escape(f'{entry.agent}: "{entry.command}"')
    if isinstance(entry, ToolEntry):
        is_edit = entry.source == "agent" or not entry.command
        return escape(f"{entry.agent}: {entry.tool if is_edit else entry.command}")
    return escape(entry.command)


def troubles(entry: Entry) -> list[str]:
    """What any list of entries should say of this one."""
    marks = {
        f"exit {entry.exit}": entry.exit,
        "running": entry.ended is None,
        "undone": entry.undone and entry.undone != entry.id,
    }
    return [mark for mark, applies in marks.items() if applies]


def fold(paths: Iterable[bytes], notes: Mapping[bytes, str] = {}, most: int = 8) -> list[str]:
    """Paths, with each crowded directory as one. A path's note follows it, and a directory's if all in it agree."""
    groups = _groups(sorted(paths))
    phrases = []
    for name, members in groups[:most] if len(groups) > most + 1 else groups:
        shared = {notes.get(path, "") for path in members}
        details = [count(len(members), "file")] * (len(members) > 1) + list(
            filter(None, shared if len(shared) == 1 else ())
        )
        phrases.append(escape(name) + f" ({', '.join(details)})" * bool(details))
    if len(groups) > len(phrases):
        phrases.append(f"and {sum(len(members) for _, members in groups[most:]):,} more")
    return phrases


def _groups(paths: Sequence[bytes]) -> list[tuple[bytes, Sequence[bytes]]]:
    by_directory: dict[bytes, list[bytes]] = {}
    for path in paths:
        by_directory.setdefault(path[: path.find(b"/") + 1] or path, []).append(path)
    groups: list[tuple[bytes, Sequence[bytes]]] = []
    for members in by_directory.values():
        if len(members) > _FOLD_OVER:
            groups.append((os.path.commonpath([members[0], members[-1]]) + b"/", members))
        else:
            groups += ((path, [path]) for path in members)
    return sorted(groups, key=lambda group: len(group[1]) > 1)


def wrapped(lead: str, lead_width: int, phrases: Sequence[str], width: int) -> list[str]:
    """A lead, then phrases with commas between, going on below where the line is full."""
    lines, used = [lead], lead_width
    for position, phrase in enumerate(phrases):
        phrase += "," * (position < len(phrases) - 1)
        if position and used + 1 + len(phrase) > width:
            lines.append(" " * lead_width)
            used = lead_width
        elif position:
            phrase = " " + phrase
        lines[-1] += phrase
        used += len(phrase)
    return [line.rstrip() for line in lines]


def aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """The cells of a table, each but the last padded to the width of its column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[*map(str.ljust, row[:-1], widths), row[-1]] for row in rows]
