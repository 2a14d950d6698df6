"""Credits to a person the saves, deletions and renames that an editor announces.

The hook client leaves each announcement in a file, so that it never has to wait, and the next checkpoint applies it.
An announcement comes after its write, so the change may have been found already, by an earlier checkpoint.
"""

import json
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.journal import origins
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import RESTORE, Entry, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.origins import Outside
from git_ckpt.platform import files
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.store import Store

DIRECTORY = "announced"  # in the worktree's own directory; native/client/editor.c writes to it
_MOST_DELAY = 60  # seconds between a checkpoint and the announcement that corrects it
_BLOCK = 512  # bytes
_FRESH = 5  # seconds
_MOST_CHECKPOINTS = 50
_MOST_NAME = 40  # characters


class Announcement(NamedTuple):
    editor: str
    event: str  # saved, deleted or renamed
    path: bytes
    sha256: str  # of what was saved; empty if the editor did not say
    source: bytes | None  # the old name of what was renamed
    time: float


def waiting(own_dir: str) -> list[str]:
    """The files of the announcements, oldest first. List them before the scan, so that it sees what they tell of."""
    directory = f"{own_dir}/{DIRECTORY}"
    return [f"{directory}/{name}" for name in sorted(files.names_in(directory)) if not name.startswith(".")]


def apply(store: Store, journal: Journal, waiting_files: list[str]) -> None:
    """Call it in the transaction of a checkpoint. To apply an announcement twice does no harm."""
    done = []
    for file in waiting_files:
        announcement = _read(file, store.repo.root)
        is_applied = False
        with suppress(CkptError):  # the content that it is to be compared with is damaged or gone
            is_applied = announcement is not None and _apply(store, journal, announcement)
        # A fresh one that fits nothing may tell of a write that this checkpoint came too early to see.
        if is_applied or announcement is None or abs(time.time() - announcement.time) > _FRESH:
            done.append(file)
    if done and not store.is_preview:
        store.after_commit.append(lambda: _remove(done))


def _remove(waiting_files: list[str]) -> None:
    for file in waiting_files:
        files.remove_if_present(file)


def _read(file: str, root: str) -> Announcement | None:
    """None for one that makes no sense. The client has told the editor of any fault that it could see."""
    try:
        with open(file, "rb") as opened:
            fields, left_at = json.loads(paths.as_text(opened.read())), os.fstat(opened.fileno()).st_mtime
        event = fields["event"]
        return Announcement(
            editor="".join(each for each in fields["editor"][:_MOST_NAME] if each.isprintable()) or "an editor",
            event=event,
            path=_in_workspace(root, fields["path"], follow=event == "saved"),
            sha256=(fields.get("sha256") or "").lower(),
            source=_in_workspace(root, fields["from"]) if event == "renamed" else None,
            time=left_at,
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _in_workspace(root: str, path: str, *, follow: bool = False) -> bytes:
    """A path as the journal has it. A save writes through a link, but a deletion or a rename concerns the link."""
    directory, name = os.path.split(paths.as_bytes(path).rstrip(b"/"))
    real = os.path.join(os.path.realpath(directory), name)
    return (os.path.realpath(real) if follow else real).removeprefix(os.fsencode(f"{root}/"))


def _apply(store: Store, journal: Journal, announcement: Announcement) -> bool:
    """Says whether it found the change that was announced."""
    if announcement.event == "saved":
        return _apply_save(store, journal, announcement)
    gone = announcement.source or announcement.path
    tops = {gone, announcement.path}
    for checkpoint, changed in _recent_changes(journal, announcement):
        concerned = {path for path in changed if not tops.isdisjoint((path, *paths.ancestors(path)))}
        if concerned and _item(store, checkpoint, gone) is None:
            _credit(store, journal, checkpoint, concerned, announcement.editor)
            return True
    return False


def _apply_save(store: Store, journal: Journal, announcement: Announcement) -> bool:
    path = announcement.path
    found = [checkpoint for checkpoint, changed in _recent_changes(journal, announcement) if path in changed]
    written_at = _written_at(store.repo.root, path)
    is_last_write = written_at is not None and written_at <= announcement.time
    if not found or (written_at and is_last_write and written_at > found[0].time):
        return False  # the editor only saved again what was there already
    if announcement.sha256 and _can_hash(_item(store, found[0], path)):
        matching = (each for each in found if _has_hash(store, _item(store, each, path), announcement.sha256))
    else:
        matching = (each for each in found[:1] if is_last_write)
    saved_at = next(matching, None)
    if saved_at is None:
        return False
    _credit(store, journal, saved_at, {path}, announcement.editor)
    saved = _item(store, saved_at, path)
    for earlier in found[found.index(saved_at) + 1 :]:
        if earlier.time < announcement.time - _FRESH or _ends_a_command(journal, earlier):
            break
        if not _is_half_saved(store, _item(store, earlier, path), saved):
            break
        _credit(store, journal, earlier, {path}, announcement.editor)
    return True


def _ends_a_command(journal: Journal, checkpoint: Checkpoint) -> bool:
    """A file that is missing or empty at that point is likelier the command's accident than an editor's save."""
    entries = journal.get_many([row.entry for row in journal.changes.at(checkpoint.id)]).values()
    return any(entry.after == checkpoint.id and not isinstance(entry, OutsideEntry) for entry in entries)


def _is_half_saved(store: Store, seen: Item | None, saved: Item | None) -> bool:
    """Whether a checkpoint may have come in the middle of the save: the file was moved away, or only begun."""
    if seen is None:
        return True
    if not (saved and saved.is_stored and seen.is_stored and seen.kind == saved.kind and seen.size < saved.size):
        return False
    if measure(_beginning(store.blobs.chunks(saved), seen.size))[0] != seen.hash:
        return False
    # Editors write in blocks. Whole lines of any other length are an earlier version, to which the save added some.
    return seen.size % _BLOCK == 0 or not deque(store.blobs.chunks(seen), maxlen=1)[0].endswith(b"\n")


def _beginning(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:size]
        size -= len(chunk)
        if size <= 0:
            return


def _written_at(root: str, path: bytes) -> float | None:
    try:
        return os.stat(os.path.join(os.fsencode(root), path)).st_ctime
    except OSError:
        return None


def _recent_changes(journal: Journal, announcement: Announcement) -> Iterator[tuple[Checkpoint, set[bytes]]]:
    """Newest first: each checkpoint that may have found the announced change, with all that it found."""
    checkpoint = journal.checkpoints.tip()
    for _ in range(_MOST_CHECKPOINTS):
        if checkpoint is None or checkpoint.state is None or checkpoint.time < announcement.time - _MOST_DELAY:
            return
        yield checkpoint, {path for row in journal.changes.at(checkpoint.id) for path in row.paths}
        checkpoint = journal.checkpoints.get(checkpoint.previous)


def _item(store: Store, checkpoint: Checkpoint, path: bytes) -> Item | None:
    return store.manifests.lookup(store.state(checkpoint).manifest, path)


def _can_hash(item: Item | None) -> bool:
    return item is None or item.is_stored


def _has_hash(store: Store, item: Item | None, sha256: str) -> bool:
    if item is None or item.kind != Kind.FILE or not item.is_stored:
        return False
    import hashlib  # it loads OpenSSL, which no other hook needs

    digest = hashlib.sha256()
    for chunk in store.blobs.chunks(item):
        digest.update(chunk)
    return digest.hexdigest() == sha256


def _credit(store: Store, journal: Journal, checkpoint: Checkpoint, changed: set[bytes], editor: str) -> None:
    """Gives changes to an outside entry that names the editor."""
    rows = {row.entry: set(row.paths) for row in journal.changes.at(checkpoint.id)}
    entries = journal.get_many(rows).values()
    candidates = [entry for entry in entries if not changed.isdisjoint(rows[entry.id])]
    if any(entry.kind == RESTORE for entry in candidates):
        return
    outside = [entry for entry in entries if isinstance(entry, OutsideEntry)]
    if same_editor := [entry for entry in outside if entry.editor == editor]:
        id = same_editor[0].id
    elif same_changes := [entry for entry in outside if rows[entry.id] <= changed]:
        id = journal.update(same_changes[0], editor=editor, may_be_edits=True, shows_editor=False).id
    else:
        id = origins.add_outside(journal, checkpoint, Outside(may_be_edits=True, editor=editor))
    sharing = [entry.id for entry in candidates if _stays_a_candidate(store.repo.root, entry, changed)]
    origins.give(journal, checkpoint.id, id, changed, sharing)


def _stays_a_candidate(root: str, entry: Entry, changed: set[bytes]) -> bool:
    """The line that ran the editor does, so that `undo` stops there. So does one that wrote the file as well."""
    if isinstance(entry, OutsideEntry):
        return False
    from git_ckpt.attribution.candidates import conduct_of

    conduct = conduct_of(root, entry)
    return conduct.runs_editor or any(path in conduct.targets or path in entry.named_paths for path in changed)
