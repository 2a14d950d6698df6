"""What an entry changed, or what has changed since, cut down to what one screen can scroll through."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.api.base import present_state
from git_ckpt.api.entries import Entry as DescribedEntry
from git_ckpt.api.entries import describe_entry, standing_effects
from git_ckpt.journal.entries import SAVE, Entry
from git_ckpt.restore import revisions
from git_ckpt.review import databases, patch
from git_ckpt.review.comparison import Comparison, OwnChanges, own_changes, with_calls, without_lost
from git_ckpt.scope import included
from git_ckpt.sizes import MIB
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace

_MOST_FILES, _MOST_BYTES, _LARGEST_DATABASE = 60, MIB, 32 * MIB


class Preview(NamedTuple):
    entry: DescribedEntry
    is_since: bool  # it shows the changes since the entry, and not the entry's own
    paths: int  # how many changed
    remarks: list[tuple[str, str]]  # a path, and what the patch cannot show about it
    patch: str
    is_cut: bool  # the patch leaves some of the paths out
    effects: list[str]  # the reasons of the entry's effects that still stand


def preview(ws: Workspace, id: int, *, since: bool, first: Collection[str] = ()) -> Preview:
    entry = revisions.entry_named(ws.journal, str(id))
    since = since or entry.kind == SAVE  # a save changes nothing itself
    with _changes(ws, entry, since=since) as changes:
        ordered = sorted(changes.net(), key=lambda each: (paths.as_text(each[0]) not in first, _sources_first(each)))
        chosen = {path for path, _, _ in ordered[:_MOST_FILES]}
        remarks = [(path, "changed, but the versions are no longer stored") for path in changes.unread[:_MOST_FILES]]
        explained: set[bytes] = set()
        for comparison in changes.limited_to(lambda change: change[0] in chosen).comparisons:
            for database in databases.compare_all(ws.store, comparison, _LARGEST_DATABASE):
                remarks += ((database.path, line) for line in databases.describe(database, with_sql=True))
                explained.update(paths.sqlite_unit(database.path))
        shown, room = set(), _MOST_BYTES
        for path, old, new in (change for change in ordered[:_MOST_FILES] if change[0] not in explained):
            size = sum(item.size for item in (old, new) if item and not item.is_directory)
            if remark := patch.remark(path, old, new) or ("too large to show here" if size > room else None):
                remarks.append((path, remark))
            if size <= room:
                room -= size
                shown.add(path)
        batch = [each.changes for each in changes.limited_to(lambda change: change[0] in shown).comparisons]
        output = b"".join(patch.render_each(ws.worktree, ws.store, batch, ["--patch", "--no-color", "--no-prefix"]))
    standing = standing_effects(ws.store, ws.journal, ws.journal.moment_before(entry))
    return Preview(
        describe_entry(ws.store, ws.journal, entry),
        since,
        len(ordered) + len(changes.unread),
        [(paths.as_text(path), remark) for path, remark in remarks],
        paths.as_text(output),
        max(len(ordered), len(changes.unread)) > _MOST_FILES,
        [effect.reason for effect, _ in standing if effect.entry == entry.id],
    )


def restorable_files(ws: Workspace, id: int) -> list[tuple[str, bool]]:
    entry = revisions.entry_named(ws.journal, str(id))
    is_own: dict[bytes, bool] = {}
    for since in (False, True):
        with _changes(ws, entry, since=since) as changes:
            for path, _, _ in sorted(changes.net(), key=_sources_first):
                is_own.setdefault(path, not since)
    return [(paths.as_text(path), own) for path, own in is_own.items()]


@contextmanager
def _changes(ws: Workspace, entry: Entry, *, since: bool) -> Iterator[OwnChanges]:
    """Their content can be read only inside the `with`. A prompt's own changes are those of its tool calls."""
    if since:
        then = revisions.of_entry(ws, entry, before=entry.ended is None).state
        with present_state(ws) as now:
            yield OwnChanges([Comparison(then, now, included.changes(ws.store.manifests, then, now))])
    else:
        yield without_lost(ws.store, [own_changes(ws.store, ws.journal, with_calls(ws.journal, entry), None)])[0]


def _sources_first(change: Difference) -> tuple[bool, bytes]:
    """Sources and lone files like `.env` come before the likes of `node_modules`."""
    path, old, new = change
    return b"/" in path and all(item.tier == Tier.VAULT for item in (old, new) if item), path
