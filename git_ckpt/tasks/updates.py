"""Saving, checking, retiring and dropping tasks. An update adds a revision, and never rewrites one."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.platform import files
from git_ckpt.store.store import Store
from git_ckpt.tasks import acceptance, storage
from git_ckpt.tasks.model import CHECKED, CLOSED, COMPLETED, OPEN, SAVED, SUPERSEDED, Check, Task
from git_ckpt.tasks.storage import Revision
from git_ckpt.workspace import Workspace


class Edit(NamedTuple):
    """None leaves a field as it is."""

    goal: str | None = None
    next: str | None = None
    check: str | None = None
    decisions: Sequence[str] = ()
    artifacts: Sequence[str] = ()
    removed: Sequence[str] = ()  # artifacts


def artifact_name(repo: Repository, given: str, directory: str) -> str:
    """How a task records an artifact: relative to the root if it is in the workspace, or else absolute, or a URL."""
    if "://" in given:
        return given
    parent, name = os.path.split(os.path.normpath(os.path.join(directory, given)))
    path = os.path.join(os.path.realpath(parent), name)
    return os.path.relpath(path, repo.root) if files.is_within(path, repo.root) else path


def _newer_of_own_and(repo: Repository, objects: ObjectReader, revision: Revision) -> Revision:
    """Updating a fetched task makes it this repository's version, so it must not lose our own updates."""
    own = storage.own(objects, revision.name) if revision.remote else None
    if own is None or storage.contains(repo, revision.commit, own.commit):
        return revision
    if storage.contains(repo, own.commit, revision.commit):
        return own
    raise CkptError(
        f"task '{own.name}' and '{revision.label}' have diverged", f"'git ckpt task merge {revision.label}' joins them"
    )


def base_for_update(repo: Repository, store: Store, label: str, *, must_be_open: bool = True) -> Revision:
    """The revision that an update of `label` would follow."""
    revision = _newer_of_own_and(repo, store.objects, storage.find(repo, store, label))
    recording.check_name(revision.name, "task")
    if must_be_open and revision.task.status != OPEN:
        raise CkptError(
            f"task '{label}' is {revision.task.status}", f"'git ckpt task save {label} --reopen' opens it again"
        )
    return revision


def _take_checkpoint(ws: Workspace, name: str, action: str) -> str:
    """Returns its key."""
    entry = recording.moment(ws, SaveEntry(command=f"git ckpt task {action} {name}"), os.getpid())
    return storage.keep_checkpoint(ws, name, entry)


def save(ws: Workspace, label: str, edit: Edit, *, reopen: bool = False) -> Revision:
    with ws.store.locked(), ws.store.locks.tasks.held():
        if "/" in label or storage.lookup(ws.repo, ws.store, label):
            base = base_for_update(ws.repo, ws.store, label, must_be_open=not reopen)
            name, task, parents = base.name, base.task, [base.commit]
        else:
            recording.check_name(label, "task")
            name, task, parents = label, Task(), []
        if unknown := [each for each in edit.removed if each not in task.artifacts]:
            raise CkptError(f"task '{name}' has no artifact '{unknown[0]}'")
        texts = {"goal": edit.goal, "next": edit.next, "check": edit.check}
        given: dict[str, Any] = {field: text.strip() for field, text in texts.items() if text is not None}
        decisions = [each.strip() for each in edit.decisions if each.strip()]
        task = task._replace(
            **given,
            decisions=list(dict.fromkeys([*task.decisions, *decisions])),
            artifacts=[each for each in dict.fromkeys([*task.artifacts, *edit.artifacts]) if each not in edit.removed],
            status=OPEN,
            outcome="",
            manual="",
            superseded_by="",
        )
        task.encode()  # one that is too large is refused before anything is made
        task = task._replace(checkpoint=_take_checkpoint(ws, name, "save"))
        acceptance.accept(ws.store, name, acceptance.instructions(Task(**given, decisions=decisions)))
        return storage.write(ws.repo, ws.store.refs, name, task, SAVED, parents)


def add_check(
    repo: Repository, store: Store, label: str, check: Check, *, completes: bool = False, outcome: str = ""
) -> Revision:
    """The task is read again here, since it may have been updated while the check ran."""
    with store.locked(), store.locks.tasks.held():
        base = base_for_update(repo, store, label, must_be_open=False)
        task = base.task.with_check(check)
        event = CHECKED
        if completes and check.exit == 0 and task.status == OPEN:
            task = task._replace(status=COMPLETED, outcome=outcome, checkpoint=check.checkpoint)
            event = COMPLETED
        return storage.write(repo, store.refs, base.name, task, event, [base.commit])


def complete_manually(ws: Workspace, label: str, reason: str, outcome: str) -> Revision:
    with ws.store.locked(), ws.store.locks.tasks.held():
        base = base_for_update(ws.repo, ws.store, label)
        key = _take_checkpoint(ws, base.name, "complete")
        task = base.task._replace(status=COMPLETED, manual=reason, outcome=outcome, checkpoint=key)
        return storage.write(ws.repo, ws.store.refs, base.name, task, COMPLETED, [base.commit])


def close(repo: Repository, store: Store, label: str, outcome: str) -> Revision:
    with store.locked(), store.locks.tasks.held():
        base = base_for_update(repo, store, label)
        task = base.task._replace(status=CLOSED, outcome=outcome)
        return storage.write(repo, store.refs, base.name, task, CLOSED, [base.commit])


def supersede(repo: Repository, store: Store, old: str, new: str, outcome: str) -> Revision:
    with store.locked(), store.locks.tasks.held():
        base = base_for_update(repo, store, old)
        successor = storage.find(repo, store, new)
        if successor.name == base.name:
            raise CkptError("a task cannot supersede itself")
        if successor.task.status == SUPERSEDED:
            raise CkptError(f"task '{new}' is itself superseded by '{successor.task.superseded_by}'")
        task = base.task._replace(status=SUPERSEDED, superseded_by=successor.name, outcome=outcome)
        return storage.write(repo, store.refs, base.name, task, SUPERSEDED, [base.commit])


def drop(repo: Repository, store: Store, label: str) -> str:
    """Deletes a task, its history and the refs of its checkpoints. Returns its last commit."""
    remote, _, name = label.rpartition("/")
    with store.locked(), store.locks.tasks.held():
        commit = storage.tips(store.refs).get((name, remote or None))
        if commit is None:  # it is unknown, or only a fetched one has that name
            return drop(repo, store, storage.find(repo, store, label).label)
        ref = storage.ref_of(name, remote or None)
        handoffs = ref.removesuffix(f"tasks/{name}") + f"handoffs/{name}/"
        store.refs.delete(ref, *store.refs.list(handoffs))
        if not remote:
            acceptance.forget(store, name)
        return commit
