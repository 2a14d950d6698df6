"""Turns what a user calls a checkpoint into a state and a place on the timeline."""

import os
import re
from typing import NamedTuple

from git_ckpt.capture import recording
from git_ckpt.capture.publish import Publisher, publish
from git_ckpt.errors import CkptError, did_you_mean
from git_ckpt.git.objects import Commit, ObjectReader, ObjectWriter
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import Entry, Moment, SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.restore import fetched
from git_ckpt.restore.fetched import Fetched
from git_ckpt.store import commits
from git_ckpt.store.commits import saved_ref, state_hash
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

_TIME = re.compile(
    r"(\d+[. ](second|minute|hour|day|week|month|year)s?[. ])+ago|yesterday|now|"
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]\d\d?:.*)?"
)


class Target(NamedTuple):
    label: str
    state: State
    time: float
    checkpoint: Checkpoint | None  # None if the journal does not know it
    entry: Entry | None = None
    is_before: bool = False  # the checkpoint before its entry, not after
    ref: str | None = None  # if it is saved
    commit: str | None = None
    fetched: Fetched | None = None  # if it came from another machine, and so holds only the git tier

    def moment(self, journal: Journal) -> Moment:
        """Its place in the journal."""
        if self.entry:
            return journal.moment_before(self.entry) if self.is_before else journal.moment_after(self.entry)
        if self.checkpoint and self.checkpoint.workspace == journal.workspace:
            return journal.moment_of(self.checkpoint)
        return journal.moment_at(self.time)


def is_time(name: str) -> bool:
    return _TIME.fullmatch(name) is not None


def resolve(ws: Workspace, name: str) -> Target:
    if not name.startswith("refs/"):
        worktree, slash, rest = name.partition("/")
        if not slash or is_time(name):
            return _resolve_in(ws, ws.journal.workspace, name, name)
        if workspace := ws.journal.workspace_named(worktree):
            try:
                return _resolve_in(ws, workspace, rest, name)
            except CkptError:  # a remote may have the same name
                if not ws.store.objects.commit(fetched.ref_of(name)):
                    raise
    for ref in [name] if name.startswith("refs/") else [fetched.ref_of(name), NAMESPACE + name]:
        if commit := ws.store.objects.commit(ref):
            return _of_commit(ws, name, commit, ref)
    raise _unknown(ws.store.refs, ws.journal, name)


def _resolve_in(ws: Workspace, workspace: str, name: str, label: str) -> Target:
    if name.endswith("^^"):
        raise _unknown(ws.store.refs, ws.journal, label)
    name = re.sub(r"^#(?=[0-9]+\^?\Z)", "", name)  # as our reports write it
    if name.endswith("^") and not name[:-1].isdecimal():
        entry = _resolve_in(ws, workspace, name[:-1], label).entry
        if entry is None:
            raise CkptError(f"'{name[:-1]}' is no entry, so there is no checkpoint before it")
        return of_entry(ws, entry, before=True)._replace(label=label)
    prefix = saved_ref(workspace)
    if re.fullmatch(r"[0-9]{1,18}\^?", name) and (entry := ws.journal.get(int(name.rstrip("^")))):
        if entry.workspace != workspace:
            raise CkptError(f"entry {entry.id} belongs to another worktree", f"call it '{entry.workspace}/{name}'")
        return of_entry(ws, entry, before=name.endswith("^"))._replace(label=label)
    if name == "latest":
        if saved := recording.list_saved(ws.store, ws.journal, prefix):
            return resolve(ws, saved[0].ref)._replace(label=saved[0].name or str(saved[0].id))
        if checkpoint := ws.journal.of_workspace(workspace).checkpoints.tip():
            return _of_checkpoint(ws.store, label, checkpoint, checkpoint.time)
        raise CkptError("there is no checkpoint yet", "'git ckpt save' takes one")
    if is_time(name):
        when = int(ws.repo.git.text("rev-parse", f"--since={name}").partition("=")[2]) + 0.999
        if checkpoint := ws.journal.of_workspace(workspace).checkpoints.at_time(when):
            return _of_checkpoint(ws.store, label, checkpoint, checkpoint.time)
        raise CkptError(f"there is no checkpoint as old as '{name}'", "'git ckpt log' shows how far back they go")
    if (
        re.fullmatch(r"[^\x00-\x20~^:\\]+", name)
        and "@{" not in name
        and (commit := ws.store.objects.commit(prefix + name))
    ):
        return _of_commit(ws, label, commit, prefix + name)
    if re.fullmatch(r"[0-9a-f]{4,64}|HEAD", name) and (commit := ws.store.objects.commit(name)):
        return _of_commit(ws, label, commit, None)
    raise _unknown(ws.store.refs, ws.journal, label)


def _unknown(refs: Refs, journal: Journal, name: str) -> CkptError:
    known = [ref.rpartition("/")[2] for ref in refs.list(journal.saved_prefix)]
    hints = did_you_mean(name, [*known, "latest"])
    if os.path.lexists(name):
        hints.append("a path goes after '--', as in 'git ckpt diff latest -- PATH'")
    return CkptError(
        f"unknown checkpoint '{name}'", *hints, "'git ckpt list' shows saved checkpoints, 'git ckpt log' all entries"
    )


def of_entry(ws: Workspace, entry: Entry, *, before: bool) -> Target:
    label = f"{entry.id}^" if before else str(entry.id)
    if not before and entry.ended is None:
        raise CkptError(f"entry {entry.id} is still running", f"'{entry.id}^' is the checkpoint before it")
    if isinstance(entry, SaveEntry) and entry.commit:
        ref = saved_ref(entry.workspace, entry.name or entry.id)
        if (commit := ws.store.objects.commit(ref)) and commit.oid == entry.commit:
            return _of_commit(ws, label, commit, ref)
        if entry.dropped:
            raise CkptError(f"checkpoint {label} is gone: it was dropped")
    when = entry.began if before or entry.ended is None else entry.ended
    checkpoint = ws.journal.checkpoints.get(entry.before if before else entry.after)
    return _of_checkpoint(ws.store, label, checkpoint, when)._replace(entry=entry, is_before=before)


def is_gone(objects: ObjectReader, checkpoint: Checkpoint | None) -> bool:
    if checkpoint is None or checkpoint.state is None:
        return True
    return bool(checkpoint.commit) and not any(
        each.commit(str(checkpoint.commit)) for each in (objects, objects.with_spare)
    )


def _of_checkpoint(store: Store, label: str, checkpoint: Checkpoint | None, when: float) -> Target:
    if checkpoint is None or is_gone(store.objects, checkpoint):
        raise CkptError(f"checkpoint {label} is gone: it expired, or was dropped or purged")
    return Target(label, store.state(checkpoint), when, checkpoint, commit=checkpoint.commit or None)


def _of_commit(ws: Workspace, label: str, commit: Commit, ref: str | None) -> Target:
    is_saved = ref is not None and os.path.basename(os.path.dirname(ref)) == "saved"
    if fetched.is_foreign(ws.store.refs, commit, ref):
        found = fetched.load(ws, commit, label)
        return Target(label, found.state, found.time, None, None, False, ref if is_saved else None, commit.oid, found)
    hash = state_hash(commit)
    if hash is None:
        raise CkptError(
            f"'{label}' is a commit but not a checkpoint", "'git restore --source' takes files from a commit"
        )
    if not is_saved and (thinned := ws.journal.checkpoints.with_commit(commit.oid)) and thinned.state:
        hash = thinned.state  # its commit names an older state until a gc has replaced it
    if not ws.store.vault.has(hash):
        raise CkptError(
            f"the manifest of checkpoint {label} is not in this repository's vault",
            f"'git restore --source={commit.oid[:12]} -- .' brings back the files that git has",
        )
    entry = ws.journal.get(commits.describe("", commit).id)
    if entry and entry.commit != commit.oid:
        entry = None
    timeline = ws.journal.checkpoints
    checkpoint = timeline.get(entry.after) if entry else timeline.with_commit(commit.oid)
    when = (entry.ended or entry.began) if entry else checkpoint.time if checkpoint else commit.time
    state = ws.store.state(Checkpoint(0, "", None, when, hash, commit.oid))
    return Target(label, state, when, checkpoint, entry, False, ref if is_saved else None, commit.oid)


def entry_named(journal: Journal, name: str) -> Entry:
    """An entry of this workspace, by its number."""
    entry = journal.get(int(name.lstrip("#"))) if re.fullmatch(r"#?[0-9]{1,18}", name) else None
    if entry is None or entry.workspace != journal.workspace:
        hints = [f"a path goes after '--', as in 'git ckpt undo -- {name}'"] if os.path.lexists(name) else []
        raise CkptError(f"this workspace has no entry '{name}'", *hints, "'git ckpt log' shows each entry's number")
    return entry


def published(repo: Repository, store: Store, journal: Journal, target: Target) -> str:
    """The commit of a checkpoint, which is published now if it was not yet."""
    publish(repo, store, journal)
    return _known_commit(journal, target)


def commit_to_read(repo: Repository, store: Store, journal: Journal, target: Target) -> str:
    """The same without a lock. The commit of an unpublished checkpoint gets no ref, so use it at once."""
    checkpoint = journal.checkpoints.get(target.checkpoint.id) if target.checkpoint else None
    if target.commit or checkpoint is None or checkpoint.commit is not None:
        return _known_commit(journal, target)
    scratch = store.scratch_directory() if store.is_read_only else None
    with ObjectWriter(repo, scratch and f"{scratch}/objects") as writer:
        return Publisher(repo, store, journal.of_workspace(checkpoint.workspace), writer).add(checkpoint)


def _known_commit(journal: Journal, target: Target) -> str:
    checkpoint = journal.checkpoints.get(target.checkpoint.id) if target.checkpoint else None
    if commit := target.commit or (checkpoint and checkpoint.commit):
        return commit
    raise CkptError(f"checkpoint {target.label} has no commit yet", "run any 'git ckpt save' in its worktree")


def commit_of(repo: Repository, store: Store, journal: Journal, target: Target) -> Commit:
    if commit := store.objects.commit(published(repo, store, journal, target)):
        return commit
    raise CkptError(f"checkpoint {target.label} is gone: git has pruned it")
