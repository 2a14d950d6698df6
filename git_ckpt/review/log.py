"""The journal as a user browses it: entries by path, and which of them are gone."""

from collections.abc import Sequence
from itertools import islice

from git_ckpt import paths
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import SAVE, Entry, SaveEntry
from git_ckpt.journal.journal import Journal


def entries(journal: Journal, pathspec: Pathspec | None = None, most: int | None = None) -> list[Entry]:
    """Newest first."""
    if not pathspec:
        return list(islice(journal.entries(), most))
    ids = {
        entry
        for prefix in {spec.prefix for spec in pathspec.included} or {b""}
        for _, entry, changed in journal.changes.mentioning(prefix)
        if any(not paths.is_git_state(path) and pathspec.matches(path) for path in changed)
    }
    return [entry for id in sorted(ids, reverse=True)[:most] if (entry := journal.get(id))]


def gone(objects: ObjectReader, journal: Journal, shown: Sequence[Entry]) -> set[int]:
    """The entries whose checkpoint has expired, or was dropped, or purged by `git reflog expire`."""
    ended = [entry for entry in shown if entry.after]
    if not ended:
        return set()
    bounds = min(entry.after or 0 for entry in ended), max(entry.after or 0 for entry in ended)
    known = journal.checkpoints.between(*bounds)
    commits = {each.id: each.commit for each in known if each.state}
    own = {entry.id: entry.commit for entry in ended if entry.kind == SAVE}
    pruned = objects.missing([*filter(None, {*commits.values(), *own.values()})])

    def is_kept(entry: Entry) -> bool:
        if isinstance(entry, SaveEntry) and entry.dropped:
            return False
        if own.get(entry.id) and own[entry.id] not in pruned:
            return True
        return entry.after in commits and commits[entry.after or 0] not in pruned

    return {entry.id for entry in ended if not is_kept(entry)}
