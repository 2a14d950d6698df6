"""Mends what fsck has found, from whatever copy is left: the workspace, the vault, git or the journal."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from git_ckpt.capture import cached_reads, checkpoint, publish
from git_ckpt.capture.hints import FULL_SCAN
from git_ckpt.capture.publish import Publisher
from git_ckpt.capture.settle import settled_state
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader, ObjectWriter
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import damage, reflogs
from git_ckpt.maintenance.damage import Damaged
from git_ckpt.platform import files
from git_ckpt.platform.files import CHUNK
from git_ckpt.store import commits
from git_ckpt.store.commits import auto_ref, default_subject
from git_ckpt.store.hashes import is_whole, verified
from git_ckpt.store.items import Item, Kind, Tier
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

Source = Callable[[], Iterator[bytes]]  # reads what may be a copy of some lost content


def mend_refs(repo: Repository, store: Store, journal: Journal, repair: bool) -> Iterator[str]:
    """Yields a note on each unreadable ref. A power cut can leave one empty, and git then cannot replace it."""
    listed = store.refs.list(NAMESPACE)
    for directory, _, names in os.walk(f"{repo.common_dir}/{NAMESPACE}"):
        for path in (os.path.join(directory, name) for name in names if not name.endswith(".lock")):
            ref = os.path.relpath(path, repo.common_dir)
            # Asking again tells a broken ref from one that a fetch has only just made.
            if ref not in listed and os.path.exists(path) and not store.refs.list(ref):
                commit = _remembered_commit(store.objects, journal, ref)
                note = f"the ref '{ref}' was unreadable"
                yield note if commit else f"{note}, and what it named is not known"
                if repair:
                    files.remove_if_present(path)
                    if commit:
                        store.refs.update([(ref, commit)])


def _remembered_commit(objects: ObjectReader, journal: Journal, ref: str) -> str | None:
    """The commit that the journal says a ref had, if git still has it."""
    owner = commits.owner_of(ref)
    if owner is None:
        return None
    workspace, saved_name = owner
    record = _entry_of(journal, ref) if saved_name else journal.of_workspace(workspace).checkpoints.last_published()
    commit = record.commit if record else None
    return commit if commit and objects.commit(commit) else None


def _entry_of(journal: Journal, ref: str) -> SaveEntry | None:
    """The save that made a ref."""
    workspace, name = commits.owner_of(ref) or ("", None)
    saves = journal.of_workspace(workspace).entries_of(SaveEntry)
    return next((each for each in saves if (each.name or str(each.id)) == name), None)


def mend(ws: Workspace) -> list[Damaged]:
    """Repairs the checkpoints that it can, and returns those that are still damaged."""
    with ws.store.transaction():
        for workspace in ws.journal.workspaces():
            ws.journal.of_workspace(workspace).facts.set(checkpoint.START_OVER, True)
        # Storing the workspace afresh brings back whatever it still has, under any name, listings included.
        present = settled_state(ws, None, FULL_SCAN, start_over=True)
        present.store(ws.store.vault)
    ws.store.forget_caches()
    _recover_content(ws.worktree, ws.store, _find_damage(ws), present)
    _rewrite_commits(ws, _find_damage(ws))
    left = _find_damage(ws)

    with ws.store.transaction():
        # Nothing can be built on a newest checkpoint that cannot be read.
        for lost in filter(None, (each.subject.checkpoint for each in left)):
            is_newest = lost == ws.journal.of_workspace(lost.workspace).checkpoints.tip()
            if is_newest and not _is_readable(ws.store, lost):
                ws.journal.checkpoints.mark_gone(lost.id)
    checkpoint.take(ws)
    return left


def _find_damage(ws: Workspace) -> list[Damaged]:
    return damage.find(ws.repo, ws.store, ws.journal, damage.subjects(ws.store, ws.journal))


def _is_readable(store: Store, checkpoint: Checkpoint) -> bool:
    try:
        state = store.state(checkpoint)
        state.staged.load(store.vault)
        for _ in store.manifests.walk(state.manifest):
            pass
    except DamageError:
        return False
    return True


def _recover_content(worktree: Worktree, store: Store, found: Iterable[Damaged], present: State) -> None:
    """Looks for each lost file in the vault, in the workspace under any name, and in commits."""
    wanted = {
        (item.hash, item.tier): (path, item, each.subject)
        for each in found
        for path, item in each.lost.items()
        if not item.is_directory
    }
    if not wanted:
        return
    hashes = {hash for hash, _ in wanted}
    copies = {item.hash: (path, item) for path, item in store.manifests.walk(present.manifest) if item.hash in hashes}
    with store.transaction(), ObjectWriter(worktree.repo) as writer:
        for path, item, subject in wanted.values():
            sources: list[Source] = [
                partial(store.vault.chunks, item.hash),
                partial(_in_workspace, worktree, path, item),
            ]
            if item.hash in copies:
                sources += [
                    partial(_in_workspace, worktree, *copies[item.hash]),
                    partial(store.blobs.chunks, copies[item.hash][1]),
                ]
            for commit in (subject.commit, cached_reads.read_head(worktree.repo, store).commit):
                sources.append(partial(_in_commit, store.objects, commit, path))
            if source := next((each for each in sources if _has_content(each, item.hash)), None):
                _put_back(worktree.repo, store, writer, item, source)
    store.objects.close()  # it remembers which packed objects it found bad


def _in_workspace(worktree: Worktree, path: bytes, item: Item) -> Iterator[bytes]:
    if item.kind == Kind.SYMLINK:
        yield os.readlink(path, dir_fd=worktree.root_fd)
    elif os.lstat(path, dir_fd=worktree.root_fd).st_size == item.size:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=worktree.root_fd), "rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk


def _in_commit(objects: ObjectReader, oid: str | None, path: bytes) -> Iterator[bytes]:
    if oid and (commit := objects.commit(oid)) and (found := objects.lookup(commit.tree, path)):
        yield from objects.chunks(found[1])


def _has_content(source: Source, hash: bytes) -> bool:
    with suppress(OSError):
        return is_whole(source(), hash)
    return False


def _put_back(repo: Repository, store: Store, writer: ObjectWriter, item: Item, source: Source) -> None:
    chunks = verified(source(), item.hash, "a file changed while it was being used for a repair")
    if item.tier == Tier.GIT:
        # A corrupt loose object would hide a good one in a pack.
        oid = store.blobs.oid(item)
        files.remove_if_present(f"{repo.common_dir}/objects/{oid[:2]}/{oid[2:]}")
        writer.add_blob(oid, item.size, chunks)
    else:
        store.vault.add_chunks(item.hash, chunks)


def _rewrite_commits(ws: Workspace, found: Sequence[Damaged]) -> None:
    """Publishing a state again writes the same trees and, in the same time zone, the same commit."""
    broken = [each.subject for each in found if each.has_broken_commit and not each.lost]
    for subject in sorted(broken, key=lambda each: bool(each.ref)):
        entry = _entry_of(ws.journal, subject.ref) if subject.ref else None
        source = subject.checkpoint or (ws.journal.checkpoints.get(entry.after) if entry else None)
        if source is None or source.state is None:
            continue
        with suppress(CkptError), ws.store.transaction():
            with ObjectWriter(ws.repo) as writer:
                commit = Publisher(ws.repo, ws.store, ws.journal, writer, start_over=True).add(source)
            if commit != source.commit:
                ws.journal.checkpoints.set_commit(source.id, commit)
                ws.store.refs.update([(auto_ref(source.workspace), commit)], logged=True)
            if entry and subject.ref and not ws.store.objects.commit(subject.ref):
                subject_line = entry.message or default_subject(entry.name, entry.id)
                publish.label(ws, entry, subject.ref, subject_line)


def give_up(ws: Workspace, damaged: Sequence[Damaged]) -> None:
    """Drops checkpoints that could not be repaired."""
    if refs := [each.subject.ref for each in damaged if each.subject.ref]:
        ws.store.refs.delete(*refs)
    with ws.store.transaction():
        for subject in (each.subject for each in damaged):
            if subject.checkpoint:
                ws.journal.checkpoints.mark_gone(subject.checkpoint.id)
            elif subject.ref and (entry := _entry_of(ws.journal, subject.ref)):
                ws.journal.update(entry, dropped=True)
    reflogs.trim(ws.store.refs, ws.journal)
    if any(each.has_broken_commit for each in damaged):
        for ref in ws.store.refs.list(*(auto_ref(each) for each in ws.journal.workspaces())):
            ws.store.refs.unlog_broken(ref)
    checkpoint.take(ws)
