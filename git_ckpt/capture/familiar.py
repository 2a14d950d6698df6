"""Recognises files whose content is kept already, which spares them the classifier, the budget and the vault.

That is nearly every file in a first save, or after a `touch`. Each is still read and hashed.
One that turns out to be something else goes the usual way.
"""

from collections.abc import Mapping
from functools import partial
from stat import S_IMODE, S_ISREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.git import rules
from git_ckpt.scan.digests import Digests
from git_ckpt.scan.table import Stat
from git_ckpt.scope.classifier import Classifier
from git_ckpt.store.items import FILE, PLAIN, Item, as_item
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

Stats = Mapping[bytes, Stat]  # of some names in one directory


class Stranger(NamedTuple):
    """A file that was not what it was taken for."""

    path: bytes
    stat: Stat
    previous: Item | None


class Familiar:
    """Each `take` returns the names that it takes on, and their hashing begins. `recognise` gives the outcome."""

    def __init__(self, ws: Workspace, classifier: Classifier) -> None:
        self._ws = ws
        self._classifier = classifier
        self._most = min(LARGE, ws.config["scope.max_size"])
        self._digests = Digests(ws.root_fd, ws.repo.hasher)
        self._files: list[tuple[bytes, Stat, Item | str]] = []  # each with the item, or the blob, that it may be
        self._staged: list[bytes] = []
        self._previous: dict[bytes, Item] = {}

    def __len__(self) -> int:
        return len(self._files)

    def close(self) -> None:
        self._digests.close()

    def take_new(self, directory: bytes, stats: Stats) -> list[bytes]:
        """New files in a directory of the git tier are likely to be what is staged, which would settle their tier."""
        return self._take(directory, stats, self._classifier.plainly_tracked(directory), are_staged=True)

    def take_touched(self, directory: bytes, stats: Stats, previous: Mapping[bytes, Item]) -> list[bytes]:
        """Files that have kept their tier and their size are likely to have kept their content."""
        likely = {name: item for name, item in previous.items() if item.size == stats[name].size and item.is_stored}
        names = self._take(directory, stats, likely) if likely else []
        self._previous.update({paths.join(directory, name): likely[name] for name in names})
        return names

    def _take(
        self, directory: bytes, stats: Stats, likely: Mapping[bytes, Item | str], *, are_staged: bool = False
    ) -> list[bytes]:
        most, prefix = self._most, paths.join(directory, b"")
        names = [name for name, stat in stats.items() if name in likely and S_ISREG(stat.mode) and stat.size <= most]
        taken, their_stats = [prefix + name for name in names], list(map(stats.__getitem__, names))
        self._digests.ask(taken, their_stats, with_oids=are_staged)
        self._files += zip(taken, their_stats, map(likely.__getitem__, names), strict=True)
        self._staged += taken if are_staged else ()
        return names

    def recognise(self) -> tuple[dict[bytes, Item], list[Stranger]]:
        """The items that are new or have changed, as by a `chmod`, and the files that were not recognised."""
        filtering = rules.ask_filtered(self._ws.repo, self._staged)
        try:
            answers = self._digests.answers(partial(self._ws.progress, "Reading"))
        finally:
            filtered = filtering()
        items, strangers = {}, []
        for (path, stat, like), (hash, oid) in zip(self._files, answers, strict=True):
            _, size, mtime, _, mode, _ = stat
            if isinstance(like, str):
                reason, is_same = PLAIN, oid.hex().startswith(like) and path not in filtered
            else:
                reason, oid, is_same = like.reason, like.oid, hash == like.hash
            if is_same:
                items[path] = as_item((FILE, reason, S_IMODE(mode), size, 0 if reason == PLAIN else mtime, hash, oid))
            else:
                strangers.append(Stranger(path, stat, self._previous.get(path)))
        for path in [path for path, previous in self._previous.items() if items.get(path) == previous]:
            del items[path]
        return items, strangers
