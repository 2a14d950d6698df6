"""Verifies the vault, the journal and our refs, and has what is damaged repaired."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from git_ckpt.capture import cached_reads, checkpoint, publish
from git_ckpt.capture.checkpoint import FULL_SCAN, observe
from git_ckpt.capture.publish import Publisher
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader, ObjectWriter
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal import rebuild
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import damage, gc, worktrees
from git_ckpt.maintenance.damage import Damaged
from git_ckpt.platform import files
from git_ckpt.platform.files import CHUNK
from git_ckpt.store import commits, vault
from git_ckpt.store.commits import auto_ref, default_subject
from git_ckpt.store.hashes import is_whole, verified
from git_ckpt.store.items import Item, Kind, Tier
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


class Verdict(NamedTuple):
    checkpoints: int
    blobs: int
    repairs: list[str]  # in a dry run, what needs them
    repaired: list[Damaged]
    damaged: list[Damaged]
    dropped: list[Damaged]


def check(ws: Workspace, *, repair: bool = True, drop: bool = False) -> Verdict:
    """With `drop`, checkpoints that cannot be repaired are given up."""
    with ws.store.locked():
        ws.store.forget_caches()
        notes = list(mend_refs(ws.repo, ws.store, ws.journal, repair))
        with ws.store.transaction(preview=not repair):
            blobs = ws.store.vault.sizes()
            if bad := _verify_blobs(ws.store, blobs):
                notes.append(f"{bad:,} of the vault's blobs could not be read back")
                _reindex(ws.store)
            subjects = damage.subjects(ws.store, ws.journal)
            found = damage.find(ws.repo, ws.store, ws.journal, subjects)
            if found and not bad:  # the files may hold what the index has lost
                _reindex(ws.store)
            if ws.store.facts.get(rebuild.REBUILT):
                notes.append("the journal was rebuilt from the refs and the vault, without its record of commands")
                ws.store.facts.set(rebuild.REBUILT, None)
        left, dropped = found, []
        if repair and found:
            left = mend(ws, found)
        if repair and left and drop:
            give_up(ws, left)
            left, dropped = [], left
        if repair:
            worktrees.remove_leftovers(ws.repo, ws.store.vault)
        names = {each.subject.name for each in left + dropped}
        repaired = [each for each in found if each.subject.name not in names]
        return Verdict(sum(not each.ref for each in subjects), len(blobs), notes, repaired, left, dropped)


def _verify_blobs(store: Store, sizes: dict[bytes, int]) -> int:
    """Reads every blob, in the order of the disk. Returns how many are damaged."""
    bad, done, total = 0, 0, sum(sizes.values())
    for hash in sizes:
        bad += store.vault.remove_if_damaged(hash)
        done += sizes[hash]
        store.progress("Reading the vault", done, total)
    return bad


def _reindex(store: Store) -> None:
    vault.reindex(store.vault)
    store.manifests.forget()


# Mends what fsck has found, from whatever copy is left: the workspace, the vault, git or the journal.

Source = Callable[[], Iterator[bytes]]


def mend_refs(repo: Repository, store: Store, journal: Journal, repair: bool) -> Iterator[str]:
    """A power cut can leave a ref's file empty, and then git will neither read nor replace it."""
    listed = store.refs.list(NAMESPACE)
    for directory, _, names in os.walk(f"{repo.common_dir}/{NAMESPACE}"):
        for path in (os.path.join(directory, name) for name in names if not name.endswith(".lock")):
            ref = os.path.relpath(path, repo.common_dir)
            # Asking again tells a broken ref from one that a fetch has only just made.
            if ref not in listed and os.path.exists(path) and not store.refs.list(ref):
                commit = _remembered_commit(store.objects, journal, ref)
                yield f"the ref '{ref}' was unreadable" + ", and what it named is not known" * (not commit)
                if repair:
                    files.remove_if_present(path)
                    if commit:
                        store.refs.update([(ref, commit)])


def _remembered_commit(objects: ObjectReader, journal: Journal, ref: str) -> str | None:
    if not (owner := commits.owner_of(ref)):
        return None
    if owner[1] is None:
        published = journal.of_workspace(owner[0]).checkpoints.last_published()
        commit = published.commit if published else None
    else:
        commit = entry.commit if (entry := _entry_of(journal, ref)) else None
    return commit if commit and objects.commit(commit) else None


def _entry_of(journal: Journal, ref: str) -> SaveEntry | None:
    """The save that made a ref."""
    workspace, name = commits.owner_of(ref) or ("", None)
    saves = journal.of_workspace(workspace).entries_of(SaveEntry)
    return next((each for each in saves if (each.name or str(each.id)) == name), None)


def mend(ws: Workspace, found: Sequence[Damaged]) -> list[Damaged]:
    """Returns what is still damaged."""
    with ws.store.transaction():
        for workspace in ws.journal.workspaces():
            ws.journal.of_workspace(workspace).facts.set(checkpoint.START_OVER, True)
        # Storing the workspace afresh brings back whatever it still has, under any name, listings included.
        present = observe(ws, None, FULL_SCAN, start_over=True)
        present.store(ws.store.vault)
    ws.store.forget_caches()
    found = damage.find(ws.repo, ws.store, ws.journal, damage.subjects(ws.store, ws.journal))
    _recover_content(ws.worktree, ws.store, found, present)
    _rewrite_commits(ws, damage.find(ws.repo, ws.store, ws.journal, damage.subjects(ws.store, ws.journal)))
    left = damage.find(ws.repo, ws.store, ws.journal, damage.subjects(ws.store, ws.journal))

    with ws.store.transaction():
        for each in left:  # nothing can be built on a newest checkpoint that cannot be read
            lost = each.subject.checkpoint
            if (
                lost
                and lost == ws.journal.of_workspace(lost.workspace).checkpoints.tip()
                and not _is_readable(ws.store, lost)
            ):
                ws.journal.checkpoints.mark_gone(lost.id)
    checkpoint.take(ws)
    return left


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
    wanted = {
        (item.hash, item.tier): (path, item, each.subject)
        for each in found
        for path, item in each.lost.items()
        if not item.is_directory
    }
    if not wanted:
        return
    hashes = {hash for hash, _ in wanted}
    twins = {item.hash: (path, item) for path, item in store.manifests.walk(present.manifest) if item.hash in hashes}
    with store.transaction(), ObjectWriter(worktree.repo) as writer:
        for path, item, subject in wanted.values():
            sources: list[Source] = [
                partial(store.vault.chunks, item.hash),
                partial(_in_workspace, worktree, path, item),
            ]
            if item.hash in twins:
                sources += [
                    partial(_in_workspace, worktree, *twins[item.hash]),
                    partial(store.blobs.chunks, twins[item.hash][1]),
                ]
            for commit in (subject.commit, cached_reads.read_head(worktree.repo, store).commit):
                sources.append(partial(_in_commit, store.objects, commit, path))
            if source := next((each for each in sources if _yields(each, item.hash)), None):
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


def _yields(source: Source, hash: bytes) -> bool:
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
        store.vault.add_chunks(item.hash, item.size, chunks)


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
    if refs := [each.subject.ref for each in damaged if each.subject.ref]:
        ws.store.refs.delete(*refs)
    with ws.store.transaction():
        for subject in (each.subject for each in damaged):
            if subject.checkpoint:
                ws.journal.checkpoints.mark_gone(subject.checkpoint.id)
            elif subject.ref and (entry := _entry_of(ws.journal, subject.ref)):
                ws.journal.update(entry, dropped=True)
    gc.trim_reflogs(ws.store.refs, ws.journal)
    if any(each.has_broken_commit for each in damaged):
        for ref in ws.store.refs.list(*(auto_ref(each) for each in ws.journal.workspaces())):
            ws.store.refs.unlog_broken(ref)
    checkpoint.take(ws)
