"""Cuts an action's changes into hunks, so that `revert` can take back some of them and keep the rest.

A hunk is some lines of a text file, a file's mode, or a change that cannot be cut: a file that was created or deleted,
a binary file, a symlink, a crowded ignored directory, or a file outside the workspace.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import Entry
from git_ckpt.restore import goals, undo
from git_ckpt.restore.actions import Action
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.review import patch, text_hunks
from git_ckpt.review.text_hunks import Edit, TextHunk
from git_ckpt.scope import included
from git_ckpt.sizes import MIB, format_size
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import Item, Kind, Reason, same_content
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

LINES, MODE, WHOLE = "lines", "mode", "whole"
_LARGEST_TEXT = 16 * MIB
_ID_LENGTH = 10


class Change(NamedTuple):
    """What an action did to one path."""

    path: bytes
    old: Item | None
    new: Item | None


class Hunk(NamedTuple):
    id: str
    kind: str
    path: bytes
    changes: Sequence[Change]  # one, but for a directory's many and an outside file's none
    summary: str = ""  # what `lines` cannot show
    lines: TextHunk | None = None
    parts: Sequence["Hunk"] = ()  # the smaller hunks that it can be split into

    @property
    def paths(self) -> list[bytes]:
        return [change.path for change in self.changes] or [self.path]


class Hunks:
    """The hunks of one action. Use it within a transaction, because merged content goes into the vault."""

    def __init__(self, ws: Workspace, action: Action) -> None:
        self._ws = ws
        self._action = action.including_unsure()  # a person who picks a hunk knows whose it is
        self._merge = Merge(ws.worktree, ws.store)
        self._states: list[State] = []  # all that are compared
        self._found_at: dict[Change, list[int]] = {}  # each change's checkpoints, oldest first
        self._find_changes()

    def all(self, *, fold: bool = True) -> list[Hunk]:
        """By path, and then by line. With `fold`, a crowded ignored directory is one hunk."""
        states = self._states if fold else []
        single, folded = patch.without_ignored_directories(self._ws.store.manifests, states, list(self._found_at))
        hunks = [_of_directory(root, [Change(*each) for each in members]) for root, members in folded.items()]
        hunks += (_hunk(WHOLE, path, [], "changed outside the workspace") for path in self._action.outside)
        texts = []
        for change in (Change(*each) for each in single):
            old, new = self.lines_of(change.old), self.lines_of(change.new)
            if not (change.old and change.new) or old is None or new is None:
                hunks.append(_of_whole_file(change, old, new))
                continue
            if change.old.mode != change.new.mode:
                summary = f"mode {change.old.mode:04o} became {change.new.mode:04o}"
                hunks.append(_hunk(MODE, change.path, [change], summary))
            if old != new:
                texts.append((change, old, new))

        pairs = [(change.old, change.new) for change, _, _ in texts]
        edits_of_each = text_hunks.edits(self._ws.worktree, self._ws.store, pairs)
        for (change, old, new), edits in zip(texts, edits_of_each, strict=True):
            hunks += (_of_lines(change, each) for each in text_hunks.grouped(old, new, edits))
        return sorted(hunks, key=lambda hunk: hunk.path)

    def _find_changes(self) -> None:
        """A turn's changes to one path count as one, where they can."""
        store = self._ws.store
        by_path: dict[bytes, list[tuple[Change, list[int]]]] = defaultdict(list)
        for checkpoint, changed in sorted(self._action.steps.items()):
            before, after = goals.around(store, self._ws.journal, checkpoint)
            self._states += [before, after]
            for change in starmap(Change, included.changes(store.manifests, before, after)):
                if change.path in changed:
                    earlier = by_path[change.path]
                    if earlier and (joined := self._joined(earlier[-1][0], change)):
                        earlier[-1] = joined, [*earlier[-1][1], checkpoint]
                    else:
                        earlier.append((change, [checkpoint]))
        for changes in by_path.values():
            self._found_at.update((change, ids) for change, ids in changes if not same_content(change.old, change.new))

    def _joined(self, first: Change, second: Change) -> Change | None:
        """What someone else did to the file between the two goes into the old side, so that it is in no hunk."""
        if same_content(first.new, second.old):
            return Change(first.path, first.old, second.new)
        if first.old and first.new and second.old and (old := self._merge.file(first.new, second.old, first.old)):
            return Change(first.path, old, second.new)
        return None

    def lines_of(self, item: Item | None) -> list[bytes] | None:
        """None unless it is a text file, or absent."""
        if item is None:
            return []
        if item.kind != Kind.FILE or not item.is_stored or item.size > _LARGEST_TEXT:
            return None
        return text_hunks.split_lines(self._ws.store.blobs.read(item))

    def named(self, ids: Sequence[str], edited: Mapping[str, str]) -> list[Hunk]:
        """The hunks or parts with these ids. `edited` gives another text for some of them."""
        known = {each.id: each for hunk in self.all() for each in (hunk, *hunk.parts)}
        wanted = dict.fromkeys([*ids, *edited])
        if wanted.keys() - known.keys():  # a listing of one path shows it even if its directory is crowded
            known |= {each.id: each for hunk in self.all(fold=False) for each in (hunk, *hunk.parts)}
        if unknown := [id for id in wanted if id not in known]:
            entry = self._action.first.id
            raise CkptError(
                f"entry {entry} has no hunk '{unknown[0]}'",
                "nothing was changed",
                f"'git ckpt revert {entry} --list-hunks' shows each hunk's id",
            )
        covered = {part.id for id in wanted for part in known[id].parts}
        return [_edited(known[id], edited[id]) if id in edited else known[id] for id in wanted if id not in covered]

    def action_of(self, hunks: Sequence[Hunk]) -> Action:
        """The part of the action that these hunks lie in."""
        part = Action(self._action.entries, is_whole=False)
        for hunk in hunks:
            if not hunk.changes:
                part.outside[hunk.path] = self._action.outside[hunk.path]
            for change in hunk.changes:
                for checkpoint in self._found_at[change]:
                    part.steps[checkpoint].add(change.path)
        return part

    def take_back(self, chosen: Sequence[Hunk], state: State) -> tuple[State, set[bytes]]:
        """The state without the chosen lines and modes, and the paths in which later changes conflict with that."""
        by_change: dict[Change, list[Hunk]] = defaultdict(list)
        for hunk in chosen:
            by_change[hunk.changes[0]].append(hunk)
        manifests, conflicts = self._ws.store.manifests, set[bytes]()
        for change in sorted(by_change, key=self._found_at.__getitem__, reverse=True):  # newest first
            if merged := self.without(manifests.lookup(state.manifest, change.path), change, by_change[change]):
                state = state._replace(manifest=manifests.patch(state.manifest, {change.path: merged}))
            else:
                conflicts.add(change.path)
        return state, conflicts

    def without(self, now: Item | None, change: Change, hunks: Sequence[Hunk]) -> Item | None:
        """The file as it is now, less some hunks of one change. None for a conflict."""
        if not (now and change.old and change.new):
            return None
        wanted = change.old if any(hunk.kind == WHOLE for hunk in hunks) else change.new
        if lines := [hunk.lines for hunk in hunks if hunk.kind == LINES and hunk.lines]:
            data = text_hunks.taken_back(lines)
            wanted = Item(Kind.FILE, Reason.PINNED, wanted.mode, len(data), 0, self._ws.store.vault.put(data))
        if any(hunk.kind == MODE for hunk in hunks):
            wanted = wanted._replace(mode=change.old.mode)
        return self._merge.file(change.new, now, wanted)


def revert(
    ws: Workspace,
    current: State,
    entry: Entry,
    pathspec: Pathspec | None,
    ids: Sequence[str],
    edited: Mapping[str, str],
) -> Goal:
    """The goal that takes back these hunks of an entry. It leaves git's state alone."""
    hunks = Hunks(ws, undo.action_to_revert(ws, entry, pathspec))
    chosen = hunks.named(ids, edited)
    goal = undo.taking_back(ws, current, "revert", hunks.action_of([hunk for hunk in chosen if hunk.kind == WHOLE]))
    in_part = [hunk for hunk in chosen if hunk.kind != WHOLE]
    state, conflicts = hunks.take_back(in_part, goal.state)
    excluded = goals.excluded_gaps(current, {hunk.path for hunk in in_part})
    conflicts -= {gap.path for gap in excluded}
    steps = hunks.action_of(chosen).steps
    goal = goal._replace(
        state=state,
        gaps=[*goal.gaps, *excluded, *goals.conflict_gaps(conflicts)],
        steps=steps.keys(),
        since=min(steps) - 1 if steps else goal.since,
    )
    return undo.as_revert(entry, goal)


def _hunk(kind: str, path: bytes, changes: Sequence[Change], summary: str = "", lines: TextHunk | None = None) -> Hunk:
    """The id names the content on both sides, so it cannot come to mean another change."""
    sides = [(each.path, *(item and (item.hash, item.mode) for item in each[1:])) for each in changes]
    places = [tuple(edit) for edit in lines.edits] if lines else []
    id = hash_of(repr((kind, path, sides, places)).encode()).hex()[:_ID_LENGTH]
    return Hunk(id, kind, path, changes, summary, lines)


def _of_lines(change: Change, lines: TextHunk) -> Hunk:
    parts = [_hunk(LINES, change.path, [change], lines=part) for part in lines.split()]
    return _hunk(LINES, change.path, [change], lines=lines)._replace(parts=parts)


def _of_whole_file(change: Change, old: list[bytes] | None, new: list[bytes] | None) -> Hunk:
    verb = {"create": "created", "delete": "deleted", "modify": "changed"}[patch.action(change.old, change.new)]
    items = [item for item in (change.old, change.new) if item]
    if old is not None and new is not None:
        lines = TextHunk(old, new, [Edit(0, len(old), 0, len(new))]) if old or new else None
        return _hunk(WHOLE, change.path, [change], f"{'file' if lines else 'empty file'} {verb}", lines)
    if remark := patch.remark(*change):
        summary = remark
    elif len({item.kind for item in items}) > 1:
        summary = " became ".join(f"a {Kind(item.kind).name.lower()}" for item in items)
    elif items[0].kind == Kind.SYMLINK:
        summary = f"symlink {verb}"
    else:
        what = "large" if max(item.size for item in items) > _LARGEST_TEXT else "binary"
        summary = f"{what} file {verb} ({' to '.join(format_size(item.size) for item in items)})"
    return _hunk(WHOLE, change.path, [change], summary)


def _of_directory(root: bytes, changes: Sequence[Change]) -> Hunk:
    counts = Counter(patch.action(change.old, change.new) for change in changes)
    words = {"create": "created", "modify": "changed", "delete": "deleted"}
    summary = ", ".join(f"{counts[action]:,} {word}" for action, word in words.items() if counts[action])
    return _hunk(WHOLE, root, changes, f"ignored directory: {summary}")


def _edited(hunk: Hunk, text: str) -> Hunk:
    if hunk.kind != LINES or hunk.lines is None:
        raise CkptError(f"hunk '{hunk.id}' of {paths.quoted(hunk.path)} can only be taken back whole")
    return hunk._replace(lines=hunk.lines.edited(paths.as_bytes(text)))
