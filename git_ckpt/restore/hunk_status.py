"""Whether the workspace still has a hunk, has it no longer, or has later changes that conflict with it.

A merge gives the answer, but a lock file has thousands of hunks. So a hunk is merged only if later edits lie near it,
and they are not simply its reverse. The answer is advice: a revert merges again, and refuses on a conflict.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from functools import cache

from git_ckpt.restore.hunks import WHOLE, Change, Hunk, Hunks
from git_ckpt.review import text_hunks
from git_ckpt.review.text_hunks import Edit, TextHunk
from git_ckpt.store.items import Item, same_content
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

PRESENT, REVERTED, CONFLICT = "present", "reverted", "conflict"
_NEAR = 10  # lines; among repeated lines, two diffs may place the same edit differently
_MOST_MERGES = 30  # in one file. After that, a hunk conflicts if a later edit touches it.


class Statuses:
    """Use it within a transaction."""

    def __init__(self, ws: Workspace, hunks: Hunks, current: State) -> None:
        self._ws = ws
        self._hunks = hunks
        self._current = current
        self._later_edits = cache(self._find_later_edits)
        self._merges: Counter[bytes] = Counter()  # by path

    def of(self, hunk: Hunk) -> str:
        found = {self._of_change(hunk, change) for change in hunk.changes}
        return CONFLICT if CONFLICT in found else REVERTED if found == {REVERTED} else PRESENT

    def _of_change(self, hunk: Hunk, change: Change) -> str:
        _, old, new = change
        now = self._ws.store.manifests.lookup(self._current.manifest, change.path)
        if _is_same(now, new):
            return PRESENT
        if _is_same(now, old):
            return REVERTED
        if hunk.kind == WHOLE and any(item and not item.is_stored for item in (old, new)):
            return PRESENT  # the revert's report names the gap
        if hunk.kind != WHOLE and hunk.lines and now and (status := self._by_position(change, hunk.lines, now)):
            return status
        self._merges[change.path] += 1
        merged = self._hunks.without(now, change, [hunk])
        return CONFLICT if merged is None else REVERTED if same_content(merged, now) else PRESENT

    def _by_position(self, change: Change, hunk: TextHunk, now: Item) -> str | None:
        """None if it takes a merge to tell."""
        lines, later = self._later_edits(change.new, now)
        if lines is None:
            return CONFLICT

        def within(distance: int, edit: Edit) -> list[Edit]:
            first = bisect_left(later, edit.new_start - distance, key=lambda each: each.old_end)
            return later[first : bisect_right(later, edit.new_end + distance, key=lambda each: each.old_start)]

        def is_reversed(edit: Edit) -> bool:
            found = [(each.old_start, each.old_end, lines[each.new_start : each.new_end]) for each in within(0, edit)]
            return found == [(edit.new_start, edit.new_end, hunk.old[edit.old_start : edit.old_end])]

        standing = [edit for edit in hunk.edits if not is_reversed(edit)]
        if not standing:
            return REVERTED
        if self._merges[change.path] < _MOST_MERGES and any(within(_NEAR, edit) for edit in standing):
            return None
        return CONFLICT if any(within(0, edit) for edit in standing) else PRESENT

    def _find_later_edits(self, new: Item, now: Item) -> tuple[list[bytes] | None, list[Edit]]:
        """The file's lines now, or None if it is no longer text, and the edits that led to them."""
        lines = self._hunks.lines_of(now)
        if lines is None or now.hash == new.hash:
            return lines, []
        return lines, text_hunks.edits(self._ws.worktree, self._ws.store, [(new, now)])[0]


def _is_same(a: Item | None, b: Item | None) -> bool:
    """A change to a directory is about its mode, and not about what it holds."""
    return a.mode == b.mode if a and b and a.is_directory and b.is_directory else same_content(a, b)
