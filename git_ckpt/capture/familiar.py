"""Recognises files whose content is kept already, which spares them the classifier, the budget and the vault.

That is nearly every file in a first save, or after a `touch`. Each is still read and hashed.
One that turns out to be something else goes the usual way.
"""

from collections.abc import Iterator, Mapping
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


class _Taken(NamedTuple):
    directory: bytes
    names: list[bytes]
    stats: list[Stat]
    likely: Mapping[bytes, Item | str]  # what each was, or else the id of the blob that is staged


class Outcome(NamedTuple):
    """For the files that were taken on in one directory."""

    directory: bytes
    items: dict[bytes, Item]  # of those that are new or have changed, as by a `chmod`
    strangers: list[tuple[bytes, Stat, Item | None]]  # those that were not recognised, each with its previous item


class Familiar:
    """Each `take` returns the names that it takes on, and their hashing begins. `recognise` gives the outcome."""

    def __init__(self, ws: Workspace, classifier: Classifier) -> None:
        self._ws = ws
        self._classifier = classifier
        self._most = min(LARGE, ws.config["scope.max_size"])
        self._digests = Digests(ws.root_fd, ws.repo.hasher)
        self._taken: list[_Taken] = []
        self._staged: list[bytes] = []
        self.count = 0

    def close(self) -> None:
        self._digests.close()

    def take_new(self, directory: bytes, stats: Stats) -> list[bytes]:
        """New files in a directory of the git tier are likely to be what is staged, which would settle their tier."""
        return self._take(directory, stats, self._classifier.plainly_tracked(directory), are_staged=True)

    def take_touched(self, directory: bytes, stats: Stats, previous: Mapping[bytes, Item]) -> list[bytes]:
        """Files that have kept their tier and their size are likely to have kept their content."""
        likely = {name: item for name, item in previous.items() if item.size == stats[name].size and item.is_stored}
        return self._take(directory, stats, likely) if likely else []

    def _take(
        self, directory: bytes, stats: Stats, likely: Mapping[bytes, Item | str], *, are_staged: bool = False
    ) -> list[bytes]:
        most, prefix = self._most, paths.join(directory, b"")
        names = [name for name, stat in stats.items() if name in likely and S_ISREG(stat.mode) and stat.size <= most]
        if names:
            taken = _Taken(directory, names, list(map(stats.__getitem__, names)), likely)
            their_paths = [prefix + name for name in names]
            self._digests.ask(their_paths, taken.stats, with_oids=are_staged)
            self._taken.append(taken)
            self._staged += their_paths if are_staged else ()
            self.count += len(names)
        return names

    def recognise(self) -> Iterator[Outcome]:
        """Later directories are still being hashed while the caller deals with one."""
        filtered = rules.ask_filtered(self._ws.repo, self._staged)()
        answers, done = self._digests.answers(), 0
        for directory, names, stats, likely in self._taken:
            self._ws.progress("Reading", done := done + len(names), self.count)
            items, strangers = {}, []
            for name, stat, (hash, oid) in zip(names, stats, answers, strict=False):
                _, size, mtime, _, mode, _ = stat
                if isinstance(like := likely[name], str):
                    previous, reason, is_same = None, PLAIN, oid.hex().startswith(like)
                    is_same &= not (filtered and paths.join(directory, name) in filtered)
                else:
                    previous, reason, oid, is_same = like, like.reason, like.oid, hash == like.hash
                item = as_item((FILE, reason, S_IMODE(mode), size, 0 if reason == PLAIN else mtime, hash, oid))
                if not is_same:
                    strangers.append((name, stat, previous))
                elif item != previous:
                    items[name] = item
            yield Outcome(directory, items, strangers)
