"""Finds the lines that two versions of a file have in common.

Blame compares hundreds of versions, so starting git for each pair would be too slow, and `difflib` alone takes minutes
on a long file with many changes. As in git's patience diff, lines that are unique in both versions divide the work.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

Run = tuple[int, int, int]  # where it starts in the old version and in the new one, and how many lines it has
Pair = tuple[int, int]  # a position in the old version, and one in the new
Compared = Callable[[bytes], bytes] | None  # gives the part of a line that counts, if not all of it does

_MOST_FOR_DIFFLIB = 200  # lines in each version
_DEEPEST = 8  # levels of unique lines. In a sliding window of data, each level would find only one more.


def split(content: bytes) -> list[bytes]:
    """As for git, only a line feed ends a line. It is not part of the result."""
    return content.removesuffix(b"\n").split(b"\n") if content else []


def is_binary(content: bytes) -> bool:
    """git's rule."""
    return b"\0" in content[:8000]


def common(old: Sequence[bytes], new: Sequence[bytes], start: Pair = (0, 0), depth: int = 0) -> Iterator[Run]:
    """The runs of lines that stayed, in order. `start` is where these lines are in the whole versions."""
    shorter = min(len(old), len(new))
    head = _agreeing(old, new, 0, 0)
    tail = min(_agreeing(old[::-1], new[::-1], 0, 0), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    if head:
        yield *start, head
    if head + tail < shorter:
        yield from _common_inside(old[head:old_end], new[head:new_end], _moved(start, head, head), depth)
    if tail:
        yield *_moved(start, old_end, new_end), tail


def _moved(start: Pair, i: int, j: int) -> Pair:
    return start[0] + i, start[1] + j


def _common_inside(old: Sequence[bytes], new: Sequence[bytes], start: Pair, depth: int) -> Iterator[Run]:
    """The same for versions that differ in their first line and in their last."""
    if set(old).isdisjoint(new):
        return
    anchors = _unique_pairs(old, new) if depth < _DEEPEST else []
    if not anchors and max(len(old), len(new)) <= _MOST_FOR_DIFFLIB:
        from difflib import SequenceMatcher

        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        yield from ((*_moved(start, i, j), size) for i, j, size in blocks if size)
        return
    old_done = new_done = 0
    for i, j in _longest_in_order(anchors or _pairs_by_turn(old, new)):
        if i >= old_done and j >= new_done:  # or else the run from an earlier anchor has reached it
            size = _agreeing(old, new, i, j)
            yield from common(old[old_done:i], new[new_done:j], _moved(start, old_done, new_done), depth + 1)
            yield *_moved(start, i, j), size
            old_done, new_done = i + size, j + size
    yield from common(old[old_done:], new[new_done:], _moved(start, old_done, new_done), depth + 1)


def _agreeing(old: Sequence[bytes], new: Sequence[bytes], i: int, j: int) -> int:
    """How many lines are equal from two positions on. Comparing slices is much faster than comparing each line."""
    size = 0
    for step in (256, 16, 1):
        while len(lines := old[i + size : i + size + step]) == step and lines == new[j + size : j + size + step]:
            size += step
    return size


def _unique_pairs(old: Sequence[bytes], new: Sequence[bytes]) -> list[Pair]:
    """The lines that occur once in each version, in the old order."""
    in_old, in_new = _unique(old), _unique(new)
    return [(position, in_new[line]) for line, position in in_old.items() if line in in_new]


def _unique(lines: Sequence[bytes]) -> dict[bytes, int]:
    times = Counter(lines)
    return {line: position for position, line in enumerate(lines) if times[line] == 1}


def _pairs_by_turn(old: Sequence[bytes], new: Sequence[bytes]) -> list[Pair]:
    """For when no line is unique: pairs a line's first occurrence in each version, then its second, and so on."""
    waiting: dict[bytes, list[int]] = {}
    for position in reversed(range(len(new))):
        waiting.setdefault(new[position], []).append(position)
    return [(position, waiting[line].pop()) for position, line in enumerate(old) if waiting.get(line)]


def _longest_in_order(pairs: list[Pair]) -> list[Pair]:
    """The most pairs, of some in the old order, that are in the new order too. The others are lines that moved."""
    if (positions := [j for _, j in pairs]) == sorted(positions):
        return pairs
    ends: list[int] = []  # for each length, the lowest new position at which a chain of that length ends
    lengths = []  # for each pair, how many come before it in the longest chain that it ends
    for position in positions:
        length = bisect_left(ends, position)
        ends[length : length + 1] = [position]
        lengths.append(length)
    chain: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(chain):
            chain.append(pair)
    return chain[::-1]
