"""Takes paths out of every checkpoint, and finds out where their content still is.

New states and commits are stored first, then the refs and the journal move to them, and the old ones go
last. A purge that is killed has lost nothing, and running it again finishes it.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import checkpoint, retention
from git_ckpt.capture.publish import publish
from git_ckpt.errors import CkptError
from git_ckpt.git.objects import ObjectWriter
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.process import nul_split
from git_ckpt.git.refs import NAMESPACE, Logged
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import Unsaved
from git_ckpt.maintenance import leftovers, reflogs
from git_ckpt.maintenance.scrubber import Scrubber
from git_ckpt.restore.intent import WAYS_OUT
from git_ckpt.store.commits import auto_ref, is_auto_ref, saved_ref
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace


class Purged(NamedTuple):
    paths: list[bytes]
    checkpoints: int
    saved: list[str]  # the refs that moved, other than the automatic ones
    # What remains:
    in_workspace: list[bytes]
    in_index: list[bytes]
    in_history: list[bytes]
    copies: list[bytes]  # other paths, in some checkpoint, with the same content


def purge(ws: Workspace, pathspec: Pathspec, *, dry_run: bool = False) -> Purged:
    with ws.store.alone(dry_run=dry_run):
        if retention.intents(ws.store):
            raise CkptError("a restore is unfinished, here or in another worktree", WAYS_OUT)
        if not dry_run:
            publish(ws.repo, ws.store, ws.journal)
        refs = retention.local_refs(ws.store.refs)
        live = ws.journal.checkpoints.live_in_repository()
        with ExitStack() as stack:
            # A dry run writes its git objects to a scratch directory.
            scratch = stack.enter_context(tempfile.TemporaryDirectory()) if dry_run else None
            stack.enter_context(ws.store.transaction(durable=True, preview=dry_run))
            scrubber = Scrubber(ws.store, pathspec, stack.enter_context(ObjectWriter(ws.repo, scratch)))
            old = map(ws.store.objects.commit, {*refs.values(), *(each.commit for each in live if each.commit)})
            commits = {each.oid: scrubber.commit(each) for each in old if each}
            live = [each for each in live if not each.commit or each.commit in commits]  # git has pruned the others
            states = {each.state: scrubber.state(each.state) for each in live if each.state}
            referenced = [
                scrubber.state(hash) for hash in retention.referenced_states(ws.store) if ws.store.vault.has(hash)
            ]
            outside, hashes = _outside_files_in(ws.repo, ws.journal, pathspec)
            hashes.update(scrubber.hashes)
            copies = _copies(ws.store, {*states.values(), *referenced}, hashes)
            copies += sorted(
                {path for _, path, blob in ws.journal.outside_files.paths() if blob in hashes} - outside.keys()
            )

        moved = {ref: commits[oid] for ref, oid in refs.items() if commits.get(oid, oid) != oid}
        changed = [each for each in live if each.state and states[each.state] != each.state]
        if not dry_run:
            _forget_outside_files(ws.store, ws.journal, outside)
            _switch_to_copies(ws, live, states, commits, moved)
            _drop_the_old(ws.repo, ws.store, ws.journal, moved)
        purged = sorted({*scrubber.paths, *filter(pathspec.matches, outside)})
        root = os.fsencode(ws.repo.root)
        return Purged(
            paths=purged,
            checkpoints=len(changed),
            saved=[ref for ref in moved if not is_auto_ref(ref)],
            in_workspace=[path for path in purged if os.path.lexists(os.path.join(root, path))],
            in_index=[path for path in nul_split(ws.repo.git.run("ls-files", "-z")) if pathspec.matches(path)],
            in_history=_in_history(ws.repo, pathspec, scrubber.heads),
            copies=copies,
        )


def _outside_files_in(
    repo: Repository, journal: Journal, pathspec: Pathspec
) -> tuple[dict[bytes, set[int]], set[bytes]]:
    """The saved outside files that match, each with its entries, and the hashes of their content.

    A workspace file is among them if it was saved for the sake of its other hard links.
    """
    root = os.path.join(os.fsencode(repo.root), b"")
    entries: dict[bytes, set[int]] = {}
    hashes = set()
    for entry, path, blob in journal.outside_files.paths():
        if blob and pathspec.matches(path.removeprefix(root)):
            entries.setdefault(path, set()).add(entry)
            hashes.add(blob)
    return entries, hashes


def _forget_outside_files(store: Store, journal: Journal, purged: Mapping[bytes, set[int]]) -> None:
    """They stay in the journal by name, so that an undo says that it cannot put them back."""
    with store.transaction(durable=True):
        for entry in set().union(*purged.values()):
            files = journal.outside_files.of_entry(entry)
            journal.outside_files.set(
                entry, [file.without_content(Unsaved.PURGED) if file.path in purged else file for file in files]
            )


def _switch_to_copies(
    ws: Workspace,
    live: list[Checkpoint],
    states: Mapping[bytes, bytes],
    commits: Mapping[str, str],
    moved: Mapping[str, str],
) -> None:
    """Points the refs and the journal at the scrubbed `states` and `commits`, which are keyed by the old ones."""
    automatic = [auto_ref(workspace) for workspace in ws.journal.workspaces()]
    added = {ref: _log_again(ws.store, ref, commits) for ref in automatic}
    if saved := [(ref, commit) for ref, commit in moved.items() if not is_auto_ref(ref)]:
        ws.store.refs.update(saved)

    with ws.store.transaction(durable=True):
        kept = {each.id for each in live}
        for each in ws.journal.checkpoints.live_in_repository():
            assert each.state is not None
            is_kept = each.id in kept
            ws.journal.checkpoints.set_state(each.id, states[each.state] if is_kept else None)
            ws.journal.checkpoints.set_commit(each.id, commits.get(each.commit or "", each.commit) if is_kept else "")
        for workspace in ws.journal.workspaces():
            journal = ws.journal.of_workspace(workspace)
            for entry in list(journal.entries_of(SaveEntry)):
                commit = ws.store.objects.commit(saved_ref(workspace, entry.name or entry.id))
                if commit and commit.trailer("Entry") == str(entry.id):
                    journal.update(entry, commit=commit.oid)
            if any(old != new for old, new in states.items()):
                journal.facts.set(checkpoint.START_OVER, True)
    for ref, count in added.items():
        if count:
            ws.store.refs.unlog(ref, partial(_is_older_than_newest, count))


def _log_again(store: Store, ref: str, commits: Mapping[str, str]) -> int:
    """Logs the new commits after the old, unchanged ones too so as to keep the order. Returns how many."""
    logged = [each.commit for each in reversed(store.refs.logged(ref))]
    old = [each for each in (*logged, *store.refs.list(ref).values()) if each in commits]
    if all(commits[each] == each for each in old):
        return 0
    # A reflog entry also keeps the ref's old value, and reftable never rewrites that of the oldest entry.
    # So the ref first moves to a commit that is already scrubbed.
    tip = store.objects.commit(commits[old[-1]])
    if tip and tip.parents:
        store.refs.update([(ref, tip.parents[-1])], logged=True)
    before = len(store.refs.logged(ref))
    store.refs.update([(ref, commits[each]) for each in old], logged=True)
    return len(store.refs.logged(ref)) - before


def _is_older_than_newest(count: int, logged: Logged) -> bool:
    return logged.position >= count


def _drop_the_old(repo: Repository, store: Store, journal: Journal, moved: Collection[str]) -> None:
    """Removes the unscrubbed commits from every reflog, and their content from the vault."""
    reflogs.trim(store.refs, journal)
    for ref in retention.local_refs(store.refs):  # with core.logAllRefUpdates=always, the others have reflogs too
        if not is_auto_ref(ref) and (ref in moved or repo.settings.get("core.logallrefupdates") == "always"):
            store.refs.unlog(ref, lambda _: True)
    with store.transaction():
        retention.sweep(store, retention.mark_everything(store, journal).unmarked)
        store.vault.compact(0)
    leftovers.remove_all(repo, store)
    store.forget_caches()


def _copies(store: Store, states: Iterable[bytes], hashes: Collection[bytes]) -> list[bytes]:
    """The paths at which any of the states has one of these hashes."""
    if not hashes:
        return []
    found: set[bytes] = set()
    last = EMPTY
    for state in states:
        manifest = State.load(store.vault, state).manifest
        found.update(path for path, _, item in store.manifests.diff(last, manifest) if item and item.hash in hashes)
        last = manifest
    return sorted(found)


def _in_history(repo: Repository, pathspec: Pathspec, heads: Collection[str]) -> list[bytes]:
    """The paths that the user's own commits hold, on any of their refs or behind any checkpoint."""
    tops = {paths.parent(spec.prefix) if spec.prefix != spec.path else spec.path for spec in pathspec.included}
    tops = {top for top in tops if not paths.is_beyond(top)} if tops else {b""}
    if not tops:
        return []
    limits = [] if b"" in tops else sorted(map(os.fsdecode, tops))
    format = ["--format=", "--name-only", "-z", "--no-renames", "--no-show-signature"]
    every_commit = ["--full-history", "--root", "-c", f"--exclude={NAMESPACE}*", "--all", "--stdin"]
    stdin = "".join(f"{head}\n" for head in heads).encode()
    output = repo.git.run("--literal-pathspecs", "log", *format, *every_commit, "--", *limits, stdin=stdin)
    return sorted({path for path in nul_split(output) if path and pathspec.matches(path)})
