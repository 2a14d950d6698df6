"""A blamed file as text: who wrote each line beside it, and below the file, what each of those entries was."""

from collections.abc import Iterator

from git_ckpt import api
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import SOURCE_STYLES, at_most, clock, shorten

Row = list[tuple[str, str | None]]  # pieces of text, each with its style

_MOST_FOR_NAME, _MOST_FOR_REASON = 12, 32
_GONE = "the versions in between are no longer stored"


class Annotations:
    def __init__(self, blame: api.Blame, width: int) -> None:
        self._lines = blame.lines
        self._width = width
        self._entries = {entry.id: entry for entry in blame.entries}
        self._commits = {commit.commit: commit for commit in blame.commits}
        self._digits = len(str(self._lines[-1].line)) if self._lines else 0
        limits = (None, _MOST_FOR_NAME, min(_MOST_FOR_REASON, max(12, width // 5)))
        fitted = {
            margin: [shorten(escape(cell), most or len(cell)) for cell, most in zip(margin, limits, strict=True)]
            for margin in set(map(self._margin, self._lines))
        }
        widths = [max(map(len, column)) for column in zip(*fitted.values(), strict=True)]
        self._columns = {margin: list(map(str.ljust, cells, widths)) for margin, cells in fitted.items()}

    def rows(self) -> Iterator[Row]:
        """One for each line, and then the key."""
        yield from map(self.row, self._lines)
        if key := list(self._key(self._width)):
            yield from ([], *key)

    def row(self, line: api.BlamedLine) -> Row:
        label, name, reason = self._columns[self._margin(line)]
        return [
            (f"{label} ", "yellow" if line.source else "dim"),
            (f"{name} ", SOURCE_STYLES.get("agent" if line.agent else line.source or "", "dim")),
            (f"{reason} {line.line:>{self._digits}}) ", "dim"),
            ("\t".join(map(escape, line.text.split("\t"))), None),
        ]

    def explain(self, line: api.BlamedLine) -> list[str]:
        """What a line's margin has no room for."""
        who = " or ".join(f"#{id} {self._title(id)}" for id in filter(None, (line.entry, *line.candidates)))
        why = f'for #{line.turn} "{line.prompt}"' if line.prompt else ""
        if line.range:
            who, why = f"{_range_label(line.range)}: {_GONE}", who
        return [escape(text) for text in (who or " ".join(self._margin(line)), why) if text]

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
            yield [(label, "yellow"), (f" {_GONE}{changers}", None)]


def _range_label(range: api.EntryRange) -> str:
    return f"..#{range.last}" if range.first is None else f"#{range.first}..#{range.last}"


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
