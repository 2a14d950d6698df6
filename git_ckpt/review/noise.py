"""Recognises the entries that only record a watcher at work: a bundler's output, or a server's log."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from git_ckpt import paths
from git_ckpt.journal.entries import Entry, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.review import contents
from git_ckpt.store.items import Reason
from git_ckpt.store.store import Store

_LEAST_REPEATS = 3


def of_watchers(store: Store, journal: Journal, entries: Iterable[Entry]) -> dict[int, frozenset[bytes]]:
    """The outside entries that changed only ignored places which outside entries keep changing, with those places.

    What may be a person's doing is never among them: a source file, an `.env`, a save in an editor, or a place that
    is gone now.
    """
    outside = {
        entry.id
        for entry in entries
        if isinstance(entry, OutsideEntry) and not (entry.editor or entry.shows_editor or entry.missed or entry.undone)
    }
    state = contents.state_of(store, journal.checkpoints.tip()) if len(outside) >= _LEAST_REPEATS else None
    if state is None:
        return {}

    @cache
    def place_of(path: bytes) -> bytes | None:
        """The topmost directory above a path that is ignored, or else the path itself if it is ignored or a log."""
        if not path or paths.is_git_state(path) or paths.is_beyond(path) or paths.split(path)[1].startswith(b".env"):
            return None
        if above := place_of(paths.parent(path)):
            return above
        item = store.manifests.lookup(state.manifest, paths.sqlite_unit(path)[0])
        is_output = item and (item.reason == Reason.IGNORED or not item.is_stored or paths.is_log(path))
        return paths.sqlite_unit(path)[0] if is_output else None

    places: dict[int, set[bytes | None]] = defaultdict(set)
    for _, id, changed in journal.changes.since(0):
        if id in outside:
            places[id].update(map(place_of, changed))
    times = Counter(place for some in places.values() for place in some if place)
    return {
        id: frozenset(filter(None, some))
        for id, some in places.items()
        if all(place and times[place] >= _LEAST_REPEATS for place in some)
    }
