"""A blamed file as text: who wrote each line beside it, and below the file, what each of those entries was."""

from collections.abc import Iterator

from git_ckpt import api
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import SOURCE_STYLES, at_most, clock, shorten

Row = list[tuple[str, str | None]]  # pieces of text, each with its style

_MOST_FOR_NAME, _MOST_FOR_REASON = 12, 32


class Annotations:
    def __init__(self, blame: api.Blame) -> None:
        self._lines = blame.lines
        self._entries = {entry.id: entry for entry in blame.entries}
        self._commits = {commit.commit: commit for commit in blame.commits}

    def rows(self, width: int) -> Iterator[Row]:
        """One for each line, and then the key."""
        margins = [self._margin(line) for line in self._lines]
        limits = (None, _MOST_FOR_NAME, min(_MOST_FOR_REASON, max(12, width // 5)))
        fitted = {
            margin: [shorten(escape(cell), most or len(cell)) for cell, most in zip(margin, limits, strict=True)]
            for margin in set(margins)
        }
        widths = [max(map(len, column)) for column in zip(*fitted.values(), strict=True)]
        digits = len(str(self._lines[-1].line)) if self._lines else 0
        for line, margin in zip(self._lines, margins, strict=True):
            label, name, reason = map(str.ljust, fitted[margin], widths)
            yield [
                (f"{label} ", "yellow" if line.source else "dim"),
                (f"{name} ", SOURCE_STYLES.get("agent" if line.agent else line.source or "", "dim")),
                (f"{reason} {line.line:>{digits}}) ", "dim"),
                ("\t".join(map(escape, line.text.split("\t"))), None),
            ]
        if key := list(self._key(width)):
            yield from ([], *key)

    def _margin(self, line: api.BlamedLine) -> tuple[str, str, str]:
        """A label, who it was, and why."""
        if line.entry is not None:
            return f"#{line.entry}", line.agent or str(line.source), _first_line(line.prompt or self._title(line.entry))
        if line.range:
            return _range_label(line.range), "unsure", "versions are gone"
        if line.candidates:
            label = "|".join(f"#{id}" for id in line.candidates[:2]) + ("|..." if line.candidates[2:] else "?")
            return label, line.agent or "unsure", _first_line(line.prompt or "one of several")
        if line.commit:
            commit = self._commits[line.commit]
            return line.commit[:8], commit.author, commit.summary
        return ("-", "outside", "not recorded yet") if line.source else ("-", "older", "not committed")

    def _title(self, id: int) -> str:
        return self._entries[id].title

    def _key(self, width: int) -> Iterator[Row]:
        """The entries that the lines name, oldest first, each under its prompt. Then the ranges."""
        named = {
            id: line for line in self._lines if not line.range for id in filter(None, (line.entry, *line.candidates))
        }
        digits = len(f"#{max(named, default=0)}")
        turn = None
        for id, line in sorted(named.items()):
            if line.turn is not None and line.turn != turn:
                prompt = shorten(escape(f'{line.agent}: "{line.prompt}"'), max(30, 3 * width - digits - 1))
                yield [(f"#{line.turn}".ljust(digits), "yellow"), (f" {prompt}", None)]
            turn, entry = line.turn, self._entries[id]
            yield [
                (("" if turn is None else "  ") + f"#{id}".ljust(digits), "yellow"),
                (f" {clock(entry.began):<6} ", None),
                (f"{entry.source:<8} ", SOURCE_STYLES.get(entry.source)),
                (shorten(escape(entry.title), max(30, width - digits - 19)), None),
            ]
        ranges = {_range_label(line.range): line.candidates for line in self._lines if line.range}
        for label, candidates in ranges.items():
            known = ", ".join(at_most([f"#{id}" for id in candidates], 8))
            changers = f"; the file was changed by {known}" if known else ""
            yield [(label, "yellow"), (f" the versions in between are no longer stored{changers}", None)]


def _range_label(range: api.EntryRange) -> str:
    return f"..#{range.last}" if range.first is None else f"#{range.first}..#{range.last}"


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
