"""Edits JSON with comments in place, so that every other byte stays as its owner wrote it.

A path is the keys and positions that lead to a value. `remove` undoes `append` exactly, but for the space inside a
container that was empty.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Path = Sequence[str | int]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|(//[^\r\n]*|/\*(?s:.*?)\*/)')
_SPACE = " \t\r\n"
_FILLER = re.compile(r"[ \t\r\n,:]*")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


class _Span(NamedTuple):
    key: str | int
    start: int  # of its key, if it has one
    value: int
    end: int


class Document:
    """Raises ValueError unless the text is JSON, comments aside."""

    def __init__(self, text: str) -> None:
        self.text = text
        # The same text with comments turned into spaces, so that offsets hold for both.
        self._bare = _STRING_OR_COMMENT.sub(lambda each: re.sub(r"[^\r\n]", " ", each[0]) if each[1] else each[0], text)
        self.value: Any = _DECODER.decode(self._bare)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def _children(self, parent: _Span) -> Iterator[_Span]:
        def skip(at: int) -> int:
            filler = _FILLER.match(self._bare, at)
            return filler.end() if filler else at

        is_object = self._bare[parent.value] == "{"
        start = skip(parent.value + 1)
        position = 0
        while start < parent.end - 1:
            key, key_end = _DECODER.raw_decode(self._bare, start) if is_object else (position, start)
            value = skip(key_end)
            _, end = _DECODER.raw_decode(self._bare, value)
            yield _Span(key, start, value, end)
            start = skip(end)
            position += 1

    def _find(self, path: Path) -> _Span:
        start = len(self._bare) - len(self._bare.lstrip(_SPACE))
        span = _Span("", start, start, len(self._bare.rstrip(_SPACE)))
        for key in path:  # of two equal keys the last counts, as it does for the agents
            span = [each for each in self._children(span) if each.key == key][-1]
        return span

    def _indent_at(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _spliced(self, start: int, end: int, new: str) -> "Document":
        return Document(self.text[:start] + new + self.text[end:])

    def source(self, path: Path) -> str:
        span = self._find(path)
        return self.text[span.value : span.end]

    def replace(self, path: Path, source: str) -> "Document":
        span = self._find(path)
        return self._spliced(span.value, span.end, source)

    def append(self, path: Path, value: object, key: str | None = None) -> "Document":
        """Adds to the end of an array, or with a `key` of an object, laid out as its neighbours are."""
        parent = self._find(path)
        label = "" if key is None else json.dumps(key) + ": "
        last = next(reversed([*self._children(parent)]), None)
        at = len(self.text[: parent.end - 1].rstrip(_SPACE))  # after any comment on the last child
        if last and "\n" not in self.text[parent.value : parent.end]:
            added = " " + label + json.dumps(value)
        else:
            step = next((self._indent_at(each.start) for each in self._children(self._find(()))), "") or "  "
            outer = self._indent_at(parent.value)
            indent = (last and self._indent_at(last.start)) or outer + step
            added = f"\n{label}{json.dumps(value, indent=step)}".replace("\n", self._newline + indent)
            if not last and "\n" not in self.text[at : parent.end]:
                added += self._newline + outer
        if last is None:
            return self._spliced(at, at, added)
        return self._spliced(last.end, at, "," + self.text[last.end : at] + added)

    def remove(self, path: Path) -> "Document":
        span = self._find(path)
        siblings = [*self._children(self._find(path[:-1]))]
        start = len(self.text[: span.start].rstrip(_SPACE))
        text = self.text
        comments = (each for each in _STRING_OR_COMMENT.finditer(text) if each[0].startswith("//"))
        shares_its_line = not text[span.end :].lstrip(" \t,").startswith(("\r", "\n"))
        if shares_its_line and any(each.start() < start <= each.end() for each in comments):
            start = span.start  # or what follows would become part of the comment above
        cuts = [(start, span.end)]
        if len(siblings) > 1:
            before_comma = siblings[-2] if span == siblings[-1] else span
            comma = self._bare.index(",", before_comma.end)
            cuts.append((comma, comma + 1))
        for begin, end in sorted(cuts, reverse=True):
            text = text[:begin] + text[end:]
        return Document(text)
