"""The hunks between two versions of a text: finding, showing, splitting, editing and reversing them.

git finds which lines differ. A line is bytes and includes its ending, so CRLF and a missing last newline are kept.
"""

import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.review import patch
from git_ckpt.store.items import Item
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

_CONTEXT = 3
_BINARY_TEST_SIZE = 8000  # as in git
_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_NO_NEWLINE = b"\\ No newline at end of file\n"


class Edit(NamedTuple):
    """`old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class TextHunk(NamedTuple):
    """Some edits that lie close together. `old` and `new` are the whole texts."""

    old: Sequence[bytes]
    new: Sequence[bytes]
    edits: Sequence[Edit]
    lines_before: int = 0  # of context
    lines_after: int = 0

    @property
    def span(self) -> Edit:
        """All that it shows, with its context."""
        first, last = self.edits[0], self.edits[-1]
        before, after = self.lines_before, self.lines_after
        return Edit(first.old_start - before, last.old_end + after, first.new_start - before, last.new_end + after)

    @property
    def ranges(self) -> tuple[int, int, int, int]:
        """The four numbers of its `@@` line. An empty range starts at the line before it."""
        span = self.span
        old_lines, new_lines = span.old_end - span.old_start, span.new_end - span.new_start
        return span.old_start + min(old_lines, 1), old_lines, span.new_start + min(new_lines, 1), new_lines

    def text(self) -> bytes:
        """As in a unified diff, from the `@@` line on."""
        lines, position = [b"@@ -%d,%d +%d,%d @@\n" % self.ranges], self.span.new_start
        for edit in self.edits:
            lines += (b" " + line for line in self.new[position : edit.new_start])
            lines += (b"-" + line for line in self.old[edit.old_start : edit.old_end])
            lines += (b"+" + line for line in self.new[edit.new_start : edit.new_end])
            position = edit.new_end
        lines += (b" " + line for line in self.new[position : self.span.new_end])
        return b"".join(line if line.endswith(b"\n") else line + b"\n" + _NO_NEWLINE for line in lines)

    def split(self) -> list["TextHunk"]:
        """One hunk for each edit, or none if there is only one. Neighbours share the context between them."""
        gaps = [second.new_start - first.new_end for first, second in zip(self.edits, self.edits[1:], strict=False)]
        contexts = zip([self.lines_before, *gaps], [*gaps, self.lines_after], strict=True)
        parts = [TextHunk(self.old, self.new, [edit], *each) for edit, each in zip(self.edits, contexts, strict=True)]
        return parts if gaps else []

    def edited(self, text: bytes) -> "TextHunk":
        """The hunk that a person made of `text()`. Its new side must still be what the file has."""
        old, new = sides(text)
        span = self.span
        require_same_new_side(new, self.new[span.new_start : span.new_end])
        # The context is trimmed off, because a neighbouring part shares it.
        start = _common_length(old, new)
        end = _common_length(old[start:][::-1], new[start:][::-1])
        return TextHunk(old, self.new, [Edit(start, len(old) - end, span.new_start + start, span.new_end - end)])


def split_lines(data: bytes) -> list[bytes] | None:
    """None if git would call it binary."""
    return None if b"\0" in data[:_BINARY_TEST_SIZE] else io.BytesIO(data).readlines()


def sides(text: bytes) -> tuple[list[bytes], list[bytes]]:
    """The old and the new lines of one hunk's text. Lines that begin with `#` or `@` are passed over."""
    old: list[bytes] = []
    new: list[bytes] = []
    last_in: list[list[bytes]] = []
    for line in io.BytesIO(text):
        if line.startswith(b"\\"):
            for side in last_in:
                side[-1] = side[-1].removesuffix(b"\n")
        elif not line.startswith((b"#", b"@")):
            if line in (b"\n", b"\r\n"):  # an editor has trimmed the space
                line = b" " + line
            last_in = {b" ": [old, new], b"-": [old], b"+": [new]}.get(line[:1], [])
            if not last_in:
                raise CkptError("the edited hunk does not apply", "each line must begin with '+', '-' or a space")
            for side in last_in:
                side.append(line[1:])
    return old, new


def require_same_new_side(edited: Sequence[bytes], original: Sequence[bytes]) -> None:
    if list(edited) != list(original):
        raise CkptError("the edited hunk does not apply", "its '+' and ' ' lines must stay as the file has them")


def _common_length(first: Sequence[bytes], second: Sequence[bytes]) -> int:
    different = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(different, min(len(first), len(second)))


def edits(worktree: Worktree, store: Store, pairs: Sequence[tuple[Item | None, Item | None]]) -> list[list[Edit]]:
    """For each pair of stored text files that differ, their edits. One git compares them all."""
    if not pairs:
        return []
    changes = [(b"%09d" % number, old, new) for number, (old, new) in enumerate(pairs)]
    with patch.trees(worktree, store, changes) as (old, new, variables):
        options = ("-r", "--text", "--unified=0", "--no-color", "--no-ext-diff", "--no-textconv")
        output = worktree.repo.git.run("diff-tree", *options, old, new, env={**variables, "GIT_DIFF_OPTS": "-u0"})
    found: list[list[Edit]] = []
    for line in io.BytesIO(output):
        if line.startswith(b"diff --git "):
            found.append([])
        elif header := _HEADER.match(line):
            found[-1].append(Edit(*_range(*header.group(1, 2)), *_range(*header.group(3, 4))))
    return found


def _range(first: bytes, count: bytes | None) -> tuple[int, int]:
    length = 1 if count is None else int(count)
    start = int(first) - 1 if length else int(first)
    return start, start + length


def grouped(old: Sequence[bytes], new: Sequence[bytes], edits: Sequence[Edit]) -> Iterator[TextHunk]:
    """As in git, edits whose context would touch are one hunk."""
    groups: list[list[Edit]] = []
    for edit in edits:
        if groups and edit.new_start - groups[-1][-1].new_end <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        yield TextHunk(old, new, group, min(_CONTEXT, group[0].new_start), min(_CONTEXT, len(new) - group[-1].new_end))


def taken_back(hunks: Sequence[TextHunk]) -> bytes:
    """The new text without these hunks of it."""
    new, lines, position = hunks[0].new, [], 0
    replaced = [(e.new_start, e.new_end, hunk.old[e.old_start : e.old_end]) for hunk in hunks for e in hunk.edits]
    for start, end, old_lines in sorted(replaced, key=lambda each: each[:2]):
        if start < position:
            raise CkptError("two edited hunks change the same lines", "nothing was changed")
        lines += [*new[position:start], *old_lines]
        position = end
    return b"".join([*lines, *new[position:]])
