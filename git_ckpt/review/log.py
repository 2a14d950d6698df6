"""The journal as a user browses it: entries by path, and which of them are gone."""

from collections.abc import Sequence
from itertools import islice

from git_ckpt import paths
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.state import STASH
from git_ckpt.journal.entries import SAVE, Entry, SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.review.comparison import selects
from git_ckpt.store.git_state import GitState, ref_changes
from git_ckpt.store.store import Store


def entries(journal: Journal, most: int | None = None) -> list[Entry]:
    """Newest first."""
    return list(islice(journal.entries(), most))


def changing(journal: Journal, pathspec: Pathspec) -> set[int]:
    """The entries that changed some paths. Those of other workspaces may be among them."""
    ids = {
        entry
        for prefix in {spec.prefix for spec in pathspec.included} or {b""}
        for _, entry, changed in journal.changes.mentioning(prefix)
        if any(not paths.is_git_state(path) and selects(pathspec, path) for path in changed)
    }
    return ids.union(id for id, path, _ in journal.outside_files.paths() if pathspec.matches(path))


def gone(objects: ObjectReader, journal: Journal, shown: Sequence[Entry]) -> set[int]:
    """The entries whose checkpoint has expired, or was dropped, or purged by `git reflog expire`."""
    ended = [entry for entry in shown if entry.after]
    if not ended:
        return set()
    bounds = min(entry.after or 0 for entry in ended), max(entry.after or 0 for entry in ended)
    known = journal.checkpoints.between(*bounds)
    commits = {each.id: each.commit for each in known if each.state}
    own = {entry.id: entry.commit for entry in ended if entry.kind == SAVE}
    pruned = objects.with_spare.missing([*filter(None, {*commits.values(), *own.values()})])

    def is_kept(entry: Entry) -> bool:
        if isinstance(entry, SaveEntry) and entry.dropped:
            return False
        if own.get(entry.id) and own[entry.id] not in pruned:
            return True
        return entry.after in commits and commits[entry.after or 0] not in pruned

    return {entry.id for entry in ended if not is_kept(entry)}


def ref_actions(store: Store, journal: Journal, entry: Entry) -> dict[str, str]:
    """What became of each ref between an entry's checkpoints: create, modify or delete. Empty once they are gone."""
    checkpoints = journal.checkpoints.get(entry.before), journal.checkpoints.get(entry.after)
    hashes = [store.state(each).git if each and each.state else None for each in checkpoints]
    if not (hashes[0] and hashes[1]):
        return {}
    was, now = GitState.load(store.vault, hashes[0]), GitState.load(store.vault, hashes[1])
    sides: list[tuple[str, object, object]] = [*ref_changes(store.vault, was, now), (STASH, was.stash, now.stash)]
    return {name: "modify" if old and new else "create" if new else "delete" for name, old, new in sides if old != new}


class Follower:
    """Tells which entries are new or have changed. The journal may be opened again between two calls."""

    def __init__(self, journal: Journal) -> None:
        self._revision, self._known = (journal, journal.revision()), journal.fingerprints()

    def news(self, journal: Journal) -> set[int]:
        if (revision := (journal, journal.revision())) == self._revision:
            return set()
        before, self._revision, self._known = self._known, revision, journal.fingerprints()
        return {id for id, fingerprint in self._known.items() if before.get(id) != fingerprint}
