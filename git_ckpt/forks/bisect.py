"""`bisect`: which checkpoints to try, and which entries the outcome points to."""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import Entry, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.restore import goals
from git_ckpt.restore.actions import action_of
from git_ckpt.restore.report import Gap
from git_ckpt.store import unsettled
from git_ckpt.store.state import State

GOOD, BAD, SKIP = "good", "bad", "skip"
_SKIP_STATUS, _FIRST_ABORT_STATUS = 125, 128
_STRIDE = 4  # each look for a good checkpoint goes this many times as far back as the one before
_MOST_EXTRA_LOOKS = 8

# Tries the checkpoint at a position. It is also told about how many trials may follow, or None if that is not known.
Judge = Callable[[int, int | None], str]


def outcome_of(status: int) -> str | None:
    """As for `git bisect run`. None means that the search must stop."""
    if status >= _FIRST_ABORT_STATUS:
        return None
    return GOOD if status == 0 else SKIP if status == _SKIP_STATUS else BAD


class Search:
    """Finds where good turns to bad among the positions from 0 to `last`, which is known to be bad."""

    def __init__(self, last: int, judge: Judge) -> None:
        self._judge = judge
        self._last = last
        self._tried = [last]  # sorted
        self.outcomes = {last: BAD}

    def try_at(self, position: int, left: int | None = None) -> str:
        self.outcomes[position] = self._judge(position, left)
        insort(self._tried, position)
        return self.outcomes[position]

    def find_good(self) -> int | None:
        """Looks back from the end, because a history may break and be mended many times, and the last break is meant.

        If the strides find nothing, it looks between them: the test may be newer than the oldest checkpoints.
        """
        distance = 1
        while self._tried[0] > 0:
            distance *= _STRIDE
            if self.try_at(position := max(0, self._last - distance)) == GOOD:
                return position
        for _ in range(_MOST_EXTRA_LOOKS):
            if (middle := self._next_between(0, self._last)) is None or self.try_at(middle) == GOOD:
                return middle
        return None

    def narrow(self, good: int) -> tuple[int, int]:
        """The last good position and the first bad one. All between them were skipped."""
        while True:
            bad = min(at for at, outcome in self.outcomes.items() if outcome == BAD and at > good)
            if (middle := self._next_between(good, bad)) is None:
                return good, bad
            if self.try_at(middle, (bad - good - 1).bit_length() - 1) == GOOD:
                good = middle

    def _next_between(self, low: int, high: int) -> int | None:
        """The middle of the longest stretch that is untried, which also leads away from skipped positions."""
        stretches = pairwise(at for at in self._tried if low <= at <= high)
        length, start = max(((end - start, start) for start, end in stretches), default=(0, 0))
        return start + length // 2 if length > 1 else None


def unsettled_gaps(state: State) -> list[Gap]:
    """Such a state may never have existed. A log that kept growing, or a ref, is no reason to doubt a test."""
    doubtful = (path for path in sorted(state.unsettled) if not (paths.is_log(path) or paths.is_git_state(path)))
    return [Gap("unsettled", path, unsettled.describe(path)) for path in doubtful]


class Suspects(NamedTuple):
    """The entries that changed something between the last good checkpoint and the first bad one."""

    entries: Sequence[Entry]  # oldest first
    culprit: Entry | None
    is_unsure: bool  # some of the culprit's changes may be a person's edits
    gaps: Sequence[Gap]  # why there is no culprit, or why it may be the wrong one


def suspects(journal: Journal, good: Checkpoint, bad: Checkpoint, skipped: int) -> Suspects:
    """`skipped` counts the checkpoints between the two that are there, but could not be tested."""
    found = journal.get_many(row.entry for row in journal.changes.between(good.id, bad.id)).values()
    everyone = sorted(found, key=lambda entry: entry.id)

    def is_author(entry: Entry) -> bool:
        """Not a command that only ran while a server wrote its log, nor an edit that is only suspected."""
        if isinstance(entry, OutsideEntry) and entry.may_be_edits:
            return False
        return any(good.id < at <= bad.id for at in action_of(journal, [entry]).including_unsure().steps)

    authors = list(filter(is_author, everyone)) or everyone
    suspected_edits = [each for each in everyone if each not in authors and isinstance(each, OutsideEntry)]
    between = [each for each in journal.checkpoints.between(good.id, bad.id) if each.workspace == journal.workspace]
    is_forgotten = not authors or (bad.previous != good.id and good.time < journal.forgotten_before())
    gaps = goals.missed_gaps(authors)
    if is_forgotten:
        gaps.append(Gap("gone", None, "gc may have forgotten entries between the two checkpoints"))
    if len(authors) > 1:
        gaps += _why_not_narrower(skipped, len(between) - 2 - skipped)
    return Suspects(
        sorted([*authors, *suspected_edits], key=lambda entry: entry.id),
        authors[0] if len(authors) == 1 and not is_forgotten else None,
        bool(suspected_edits),
        gaps,
    )


def _why_not_narrower(skipped: int, gone: int) -> Iterable[Gap]:
    if skipped:
        yield Gap("skipped", None, f"{skipped:,} of the checkpoints in between could not be tested")
    if gone:
        yield Gap("gone", None, f"{gone:,} of the checkpoints in between expired, or were dropped or purged")
    if not (skipped or gone):
        yield Gap("overlap", None, "no checkpoint was taken between these entries' changes")
