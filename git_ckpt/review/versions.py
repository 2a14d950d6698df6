"""The versions that one file has had, through renames, each with the entries that may have made it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.journal.changes import Changes
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.review import contents, lines
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.state import State
from git_ckpt.store.store import Blobs, Store

_MOST_COMPARED = 200  # deleted files in which an edited and renamed one is looked for


class Version(NamedTuple):
    """A file as one checkpoint has it."""

    checkpoint: Checkpoint
    state: State
    path: bytes
    item: Item | None  # None while there is no such file
    changes: Sequence[Changes] = ()  # oldest first: what the journal has about the file since the version before


def history(store: Store, journal: Journal, path: bytes, last: Checkpoint) -> list[Version]:
    """Oldest first, from the oldest checkpoint that is left to `last`. Neighbours may have the same content."""
    versions: list[Version] = []  # newest first
    earlier = _under_one_name(store, journal, path, last)
    while version := next(earlier, None):
        newer = versions[-1] if versions else None
        if newer and not version.item and (old_name := _renamed_from(store, version, newer)):
            earlier = _under_one_name(store, journal, old_name, version.checkpoint)
            # The old name may have been changed too, in checkpoints that are gone.
            between = journal.changes.between(version.checkpoint.id, newer.checkpoint.id)
            versions[-1] = newer._replace(changes=[each for each in between if {newer.path, old_name} & {*each.paths}])
        else:
            versions.append(version)
    # A version that was thinned keeps its hash, and another checkpoint may still have that content.
    stored = {each.item.hash: each.item for each in versions if each.item and each.item.is_stored}
    return [each._replace(item=each.item and stored.get(each.item.hash, each.item)) for each in reversed(versions)]


def _under_one_name(store: Store, journal: Journal, path: bytes, last: Checkpoint) -> Iterator[Version]:
    """Newest first."""
    changes = [each for each in journal.changes.mentioning(path) if each.checkpoint <= last.id and path in each.paths]
    # Where entries were forgotten, only the checkpoints themselves can tell when the file changed.
    around = journal.checkpoints.live_around({each.checkpoint for each in changes}, journal.forgotten_before())
    checkpoints = [last, *(each for each in reversed(around) if each.id < last.id)]
    newer = None
    for version in filter(None, (_version_at(store, checkpoint, path) for checkpoint in checkpoints)):
        if newer:
            since = []
            while changes and changes[-1].checkpoint > version.checkpoint.id:
                since.append(changes.pop())
            yield newer._replace(changes=since[::-1])
        newer = version
    if newer:
        yield newer._replace(changes=changes)


def _version_at(store: Store, checkpoint: Checkpoint, path: bytes) -> Version | None:
    """None if the checkpoint does not tell."""
    with suppress(DamageError):
        if state := contents.state_of(store, checkpoint):
            item = store.manifests.lookup(state.manifest, path)
            if item is None and store.manifests.nearest(state.manifest, path)[1].kind == Kind.UNLISTED:
                return None
            return Version(checkpoint, state, path, None if item and item.is_directory else item)
    return None


def _renamed_from(store: Store, before: Version, after: Version) -> bytes | None:
    """The name that a file had in the version before, where there is nothing under its new name."""
    if after.item is None or (content := next(contents.read_each(store.blobs, [after.item]))) is None:
        return None
    with suppress(DamageError):
        differences = store.manifests.changes(before.state.manifest, after.state.manifest)
        deleted = ((path, old) for path, old, new in differences if old and not new)
        return most_alike(store.blobs, deleted, after.path, content)
    return None


def most_alike(blobs: Blobs, files: Iterable[tuple[bytes, Item]], path: bytes, content: bytes) -> bytes | None:
    """Which of some deleted files has become this one. As for git, at least half of it must be the same."""
    name = paths.split(path)[1]
    possible = [
        (old_path, item)
        for old_path, item in files
        if item.size and not item.is_directory and len(content) / 2 <= item.size <= len(content) * 2
    ]
    possible.sort(key=lambda each: (paths.split(each[0])[1] != name, abs(each[1].size - len(content))))
    del possible[_MOST_COMPARED:]
    wanted = Counter(lines.split(content))
    best, best_share = None, 0.0
    for (old_path, item), old in zip(possible, contents.read_each(blobs, [item for _, item in possible]), strict=True):
        shared = wanted & Counter(lines.split(old or b""))
        share = sum((len(line) + 1) * times for line, times in shared.items()) / max(item.size, len(content))
        if share >= 0.5 and share > best_share:
            best, best_share = old_path, share
    return best
