"""What git ckpt promises, worked out from snapshots alone. Nothing here comes from the code under test."""

from dataclasses import dataclass
from typing import NamedTuple

ANY = object()  # the promises leave this path open


class State(NamedTuple):
    files: dict  # path: (type and mode, content)
    index: list
    head: tuple  # commit and branch


@dataclass
class Step:
    """An entry that changed something."""

    id: int
    before: State
    after: State


def parents(path):
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path, top):
    return path == top or path.startswith(top + "/")


def is_directory(item):
    return item is not None and item[0][0] == "d"


def leaves(files):
    return {path: item for path, item in files.items() if not is_directory(item)}


def restored(now, target):
    """HEAD stays, and the index comes back only if HEAD is on the checkpoint's commit."""
    return State(target.files, target.index if now.head[0] == target.head[0] else now.index, now.head)


def restored_path(now, target, top):
    """The files and links after `restore -- top`. One that is in the way of a directory above `top` goes."""
    wanted = {path: item for path, item in target.files.items() if is_within(path, top)}
    in_the_way = set(parents(top)) if wanted else ()
    kept = {path: item for path, item in now.files.items() if not is_within(path, top) and path not in in_the_way}
    return leaves({**kept, **wanted})


def taken_back(now, step):
    """Each path's file or link, None or ANY after a step is taken back with later work kept."""
    ours, before, after = (leaves(state.files) for state in (now, step.before, step.after))
    expected = {}
    for path in {*ours, *before, *after}:
        if before.get(path) in (after.get(path), ours.get(path)):
            expected[path] = ours.get(path)
        else:
            expected[path] = before.get(path) if ours.get(path) == after.get(path) else ANY
    for path in expected.keys() - ours.keys():
        # Later work that is where a file would come back, or above it, wins.
        was_replaced = is_directory(now.files.get(path)) and any(
            step.after.files.get(each) != item for each, item in now.files.items() if is_within(each, path)
        )
        if expected[path] and (was_replaced or any(each in ours and expected[each] for each in parents(path))):
            expected[path] = ANY
    for path in expected.keys() & ours.keys():
        if not expected[path] and any(is_directory(now.files.get(each)) and each in before for each in parents(path)):
            expected[path] = ANY if now.files != step.after.files else None
    return expected


class History:
    """The checkpoints that can be asked for, and what `undo` and `redo` would pick."""

    def __init__(self):
        self.checkpoints = {}
        self.expendable = set()  # gc may thin these out
        self.maybe_gone = set()
        self.done = []
        self.undone = []  # each step with the undo that took it back

    def remember(self, name, state, *, expendable=False):
        self.checkpoints[name] = state
        if expendable:
            self.expendable.add(name)

    def record(self, id, before, after, *, expendable=False):
        self.remember(f"{id}^", before, expendable=expendable)
        self.remember(str(id), after, expendable=expendable)
        return Step(id, before, after)

    def push(self, step):
        if step.before != step.after:
            self.done = sorted([*self.done, step], key=lambda each: each.id)

    def thin(self, logged):
        """After a gc, which may forget a command along with its checkpoints, but never a restore."""
        self.maybe_gone |= self.expendable
        forgotten = {step.id for step in [*self.done, *(step for step, _ in self.undone)]} - logged
        assert {str(id) for id in forgotten} <= self.expendable
        self.done = [step for step in self.done if step.id not in forgotten]
        self.undone = [pair for pair in self.undone if pair[0].id not in forgotten]
