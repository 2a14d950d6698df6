"""What some entries changed, without what anyone else changed meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import PROMPT, Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.review import contents
from git_ckpt.store.items import Item
from git_ckpt.store.manifest import Difference
from git_ckpt.store.state import State
from git_ckpt.store.store import Store


class Comparison(NamedTuple):
    old: State | None  # None if the old side is a commit
    new: State
    changes: Sequence[Difference]  # those of interest, which need not be all

    @property
    def states(self) -> list[State]:
        return [self.old, self.new] if self.old else [self.new]


class OwnChanges(NamedTuple):
    """It takes several comparisons if someone else changed one of the same files in between."""

    comparisons: Sequence[Comparison]  # oldest first
    unread: Sequence[bytes] = ()  # paths whose change is no longer stored

    def net(self) -> list[Difference]:
        """Each path's first version and its last."""
        if len(self.comparisons) == 1:
            return list(self.comparisons[0].changes)
        ends: dict[bytes, tuple[Item | None, Item | None]] = {}
        for comparison in self.comparisons:
            for path, old, new in comparison.changes:
                ends[path] = ends[path][0] if path in ends else old, new
        return [(path, *ends[path]) for path in sorted(ends) if any(ends[path])]

    def items(self) -> Iterator[Item]:
        return (item for each in self.comparisons for change in each.changes for item in change[1:] if item)

    def lacking(self, hashes: Container[bytes]) -> "OwnChanges":
        """The same, but the changes from or to some content that cannot be read have joined `unread`."""
        unread = {
            path
            for each in self.comparisons
            for path, *items in each.changes
            if any(item and item.hash in hashes for item in items)
        }
        if not unread:
            return self
        return self.limited_to(lambda change: change[0] not in unread)._replace(unread=sorted({*self.unread, *unread}))

    def limited_to(self, is_wanted: Callable[[Difference], bool]) -> "OwnChanges":
        limited = [each._replace(changes=list(filter(is_wanted, each.changes))) for each in self.comparisons]
        return self._replace(comparisons=[each for each in limited if each.changes])


def selects(pathspec: Pathspec, path: bytes) -> bool:
    """A SQLite database's name also stands for its side files, which may be all that changed."""
    database = paths.sqlite_unit(path)[0] if path.endswith(paths.SQLITE_SUFFIXES) else None
    return pathspec.matches(path) or any(spec.path == database for spec in pathspec.included)


def with_calls(journal: Journal, entry: Entry) -> list[Entry]:
    """A prompt stands for its whole turn."""
    return journal.of_turn(entry.id) if entry.kind == PROMPT else [entry]


def own_changes(store: Store, journal: Journal, entries: Collection[Entry], pathspec: Pathspec | None) -> OwnChanges:
    """The changes to files for which any of the entries is a candidate. It only reads."""
    own: dict[int, set[bytes]] = defaultdict(set)  # by checkpoint
    for entry in entries:
        for checkpoint, _, changed in journal.changes.of_entry(entry.id):
            if files := [
                path for path in changed if not paths.is_git_state(path) and (not pathspec or selects(pathspec, path))
            ]:
                own[checkpoint].update(files)
    comparisons, unread = [], set[bytes]()
    for stretch in _undisturbed(journal, own):
        wanted = set[bytes]().union(*(own[id] for id in stretch))
        if comparison := _compare(store, journal, stretch[0], stretch[-1], wanted):
            comparisons.append(comparison)
        else:
            unread |= wanted
    return OwnChanges(comparisons, sorted(unread))


def without_lost(store: Store, batch: Sequence[OwnChanges]) -> list[OwnChanges]:
    """Sets apart the changes whose content is gone although their checkpoints are not."""
    lost = contents.lost(store, {item for own in batch for item in own.items()})
    return [own.lacking(lost) for own in batch]


def _undisturbed(journal: Journal, own: dict[int, set[bytes]]) -> Iterator[list[int]]:
    """The checkpoints of `own`, in runs during which nobody else changed any of its paths."""
    disturbed = set()
    if len(own) > 1:
        everything = set[bytes]().union(*own.values())
        for checkpoint, _, changed in journal.changes.between(min(own) - 1, max(own)):
            if everything.intersection(changed).difference(own.get(checkpoint, ())):
                disturbed.add(checkpoint)
    stretch: list[int] = []
    for checkpoint in sorted(own.keys() | disturbed):
        if checkpoint not in disturbed:
            stretch.append(checkpoint)
            continue
        yield from filter(None, (stretch, [checkpoint] if checkpoint in own else []))
        stretch = []
    if stretch:
        yield stretch


def _compare(store: Store, journal: Journal, first: int, last: int, wanted: Collection[bytes]) -> Comparison | None:
    """From before the checkpoint `first` to the checkpoint `last`. None if either is gone."""
    start = journal.checkpoints.get(first)
    new = contents.state_of(store, start if first == last else journal.checkpoints.get(last))
    old = contents.state_of(store, journal.checkpoints.get(start.previous)) if start else None
    with suppress(DamageError):
        if old and new:
            differences = store.manifests.changes(old.manifest, new.manifest)
            return Comparison(old, new, [change for change in differences if change[0] in wanted])
    return None
