"""Every way that a task changes. Each adds a revision, and none rewrites one."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from git_ckpt import paths
from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import Entry, SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.redact import MASK, redact
from git_ckpt.platform import files
from git_ckpt.store.items import Kind, Tier
from git_ckpt.store.store import Store
from git_ckpt.tasks import acceptance, storage
from git_ckpt.tasks.model import CHECKED, CLOSED, COMPLETED, MERGED, OPEN, SAVED, SUPERSEDED, Check, Task
from git_ckpt.tasks.storage import Revision
from git_ckpt.workspace import Workspace

# Turns a check that has run into the record that a task keeps of it.

KEPT_BYTES = 16_000  # how much of the end of the output to pass in
_MOST_LINES, _MOST_CHARACTERS = 40, 4000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ASSIGNED = re.compile(r"""^[^#=\n]+=[ \t]*["']?(.{8,}?)["']?[ \t\r]*$""", re.MULTILINE)


def of_entry(ws: Workspace, name: str, entry: Entry, command: str, output: bytes, finding: str | None) -> Check:
    """`entry` ran the check, and has ended. The caller holds the lock."""
    text = _COLOUR.sub("", os.fsdecode(output)).replace("\0", "")
    for value in _private_values(ws.store, ws.journal):
        text = text.replace(value, MASK)
    lines = redact(text, ws.config["journal.redact"]).rstrip().split("\n")[-_MOST_LINES:]
    exit = entry.exit or 0
    if finding is None:
        finding = (f"failed with exit {exit}" if exit else "passed") + f": {lines[-1].strip()[:200]}" * bool(lines[-1])
    tail, key = "\n".join(lines)[-_MOST_CHARACTERS:], storage.keep(ws, name, entry)
    return Check(command, exit, tail, finding, entry.began, key, _was_disturbed(ws.journal, entry))


def _private_values(store: Store, journal: Journal) -> list[str]:
    """The values in the vault's `.env` files, longest first. A task's text goes into git's objects, and travels."""
    values = set()
    manifest = store.state(journal.checkpoints.newest()).manifest
    for path, item in store.manifests.walk(manifest, lambda _, item: item.tier == Tier.GIT):
        is_small = item.kind == Kind.FILE and item.size < 1 << 16
        if item.tier == Tier.VAULT and is_small and b".env" in paths.split(path)[1]:
            values.update(_ASSIGNED.findall(os.fsdecode(store.blobs.read(item))))
    return sorted(values, key=len, reverse=True)


def _was_disturbed(journal: Journal, entry: Entry) -> bool:
    """Whether an agent, a restore or another command is known to have changed a file while the check ran."""
    inside = {entry.id}
    for each in reversed(list(journal.entries(after=entry.id))):
        if each.parent in inside:
            inside.add(each.id)
    own, others = set[tuple[int, bytes]](), set[tuple[int, bytes]]()
    for at, id, changed in journal.changes.since(entry.before):
        if at <= (entry.after or 0):
            (own if id in inside else others).update((at, path) for path in changed)
    return any(not paths.is_git_state(path) for _, path in others - own)


# Fields that only make sense together, and so are merged as one.
_MERGED_TOGETHER = (("goal",), ("next",), ("check",), ("status", "outcome", "manual", "superseded_by"))


class Edit(NamedTuple):
    """None leaves a field as it is."""

    goal: str | None = None
    next: str | None = None
    check: str | None = None
    decisions: Sequence[str] = ()
    artifacts: Sequence[str] = ()
    removed: Sequence[str] = ()  # artifacts


def artifact_name(repo: Repository, given: str, directory: str) -> str:
    """A path in the workspace is kept from its root, any other path whole, and a URL as it is."""
    if "://" in given:
        return given
    parent, name = os.path.split(os.path.normpath(os.path.join(directory, given)))
    path = os.path.join(os.path.realpath(parent), name)
    return os.path.relpath(path, repo.root) if files.is_within(path, repo.root) else path


def _to_build_on(repo: Repository, objects: ObjectReader, revision: Revision) -> Revision:
    """Updating a fetched task makes it this repository's, which must not lose what that holds already."""
    own = storage.own(objects, revision.name) if revision.remote else None
    if own is None or storage.contains(repo, revision.commit, own.commit):
        return revision
    if storage.contains(repo, own.commit, revision.commit):
        return own
    raise CkptError(
        f"task '{own.name}' and '{revision.label}' have diverged", f"'git ckpt task merge {revision.label}' joins them"
    )


def current(repo: Repository, store: Store, label: str, *, must_be_open: bool = True) -> Revision:
    """The revision that an update of `label` would follow."""
    revision = _to_build_on(repo, store.objects, storage.find(repo, store, label))
    recording.check_name(revision.name, "task")
    if must_be_open and revision.task.status != OPEN:
        raise CkptError(
            f"task '{label}' is {revision.task.status}", f"'git ckpt task save {label} --reopen' opens it again"
        )
    return revision


def _checkpoint(ws: Workspace, name: str, verb: str) -> str:
    return storage.keep(ws, name, recording.moment(ws, SaveEntry(command=f"git ckpt task {verb} {name}"), os.getpid()))


def save(ws: Workspace, label: str, edit: Edit, *, reopen: bool = False) -> Revision:
    with ws.store.locked():
        if "/" in label or storage.lookup(ws.repo, ws.store, label):
            base = current(ws.repo, ws.store, label, must_be_open=not reopen)
            name, task, parents = base.name, base.task, [base.commit]
        else:
            recording.check_name(label, "task")
            name, task, parents = label, Task(), []
        if unknown := [each for each in edit.removed if each not in task.artifacts]:
            raise CkptError(f"task '{name}' has no artifact '{unknown[0]}'")
        given: dict[str, Any] = {
            field: text.strip() for field in ("goal", "next", "check") if (text := getattr(edit, field)) is not None
        }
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
        task = task._replace(checkpoint=_checkpoint(ws, name, "save"))
        acceptance.accept(ws.store, name, acceptance.texts(Task(**given, decisions=decisions)))
        return storage.write(ws.repo, ws.store.refs, name, task, SAVED, parents)


def add_check(
    repo: Repository, store: Store, label: str, check: Check, *, completes: bool = False, outcome: str = ""
) -> Revision:
    """The task is read again here, since it may have been updated while the check ran."""
    with store.locked():
        base = current(repo, store, label, must_be_open=False)
        task, event = base.task.with_check(check), CHECKED
        if completes and check.exit == 0 and task.status == OPEN:
            task, event = task._replace(status=COMPLETED, outcome=outcome, checkpoint=check.checkpoint), COMPLETED
        return storage.write(repo, store.refs, base.name, task, event, [base.commit])


def complete_manually(ws: Workspace, label: str, reason: str, outcome: str) -> Revision:
    with ws.store.locked():
        base = current(ws.repo, ws.store, label)
        key = _checkpoint(ws, base.name, "complete")
        task = base.task._replace(status=COMPLETED, manual=reason, outcome=outcome, checkpoint=key)
        return storage.write(ws.repo, ws.store.refs, base.name, task, COMPLETED, [base.commit])


def close(repo: Repository, store: Store, label: str, outcome: str) -> Revision:
    with store.locked():
        base = current(repo, store, label)
        return storage.write(
            repo, store.refs, base.name, base.task._replace(status=CLOSED, outcome=outcome), CLOSED, [base.commit]
        )


def supersede(repo: Repository, store: Store, old: str, new: str, outcome: str) -> Revision:
    with store.locked():
        base, successor = current(repo, store, old), storage.find(repo, store, new)
        if successor.name == base.name:
            raise CkptError("a task cannot supersede itself")
        if successor.task.status == SUPERSEDED:
            raise CkptError(f"task '{new}' is itself superseded by '{successor.task.superseded_by}'")
        task = base.task._replace(status=SUPERSEDED, superseded_by=successor.name, outcome=outcome)
        return storage.write(repo, store.refs, base.name, task, SUPERSEDED, [base.commit])


def drop(repo: Repository, store: Store, label: str) -> str:
    """Deletes a task, its history and the refs of its checkpoints. Returns its last commit."""
    remote, _, name = label.rpartition("/")
    with store.locked():
        commit = storage.tips(store.refs).get((name, remote or None))
        if commit is None:  # it is unknown, or only a fetched one has that name
            return drop(repo, store, storage.find(repo, store, label).label)
        ref = storage.ref_of(name, remote or None)
        handoffs = f"{ref.removesuffix(f'tasks/{name}')}handoffs/{name}/"
        store.refs.delete(ref, *store.refs.list(handoffs))
        if not remote:
            acceptance.forget(store, name)
        return commit


def merge(repo: Repository, store: Store, label: str, prefer: str | None = None) -> Revision:
    """Joins a fetched version into this repository's. Where both changed a field, `prefer` is ours or theirs."""
    with store.locked():
        theirs = storage.find(repo, store, label)
        if not theirs.remote:
            if not (others := storage.rivals(repo, store.refs, theirs)):
                return theirs
            theirs = storage.find(repo, store, others[0])
        recording.check_name(theirs.name, "task")
        ours = storage.own(store.objects, theirs.name)
        if ours and storage.contains(repo, ours.commit, theirs.commit):
            return ours
        if ours is None or storage.contains(repo, theirs.commit, ours.commit):
            store.refs.update([(storage.ref_of(theirs.name), theirs.commit)])
            return theirs._replace(remote=None)
        common = storage.merge_base(repo, ours.commit, theirs.commit)
        base = storage.read(store.objects, ours.name, None, common).task if common else Task()
        task = _merged(base, ours.task, theirs, prefer)
        return storage.write(repo, store.refs, ours.name, task, MERGED, [ours.commit, theirs.commit])


def _merged(base: Task, ours: Task, other: Revision, prefer: str | None) -> Task:
    theirs, task, conflicts = other.task, ours, []
    for fields in _MERGED_TOGETHER:
        was, here, there = ([getattr(side, field) for field in fields] for side in (base, ours, theirs))
        is_conflict = here != was and there not in (was, here)
        if is_conflict and prefer is None:
            shown = [": ".join(filter(None, side)) for side in (here, there)]
            conflicts.append(f"{fields[0]} is '{shown[0]}' here and '{shown[1]}' in {other.label}")
        elif here == was or (is_conflict and prefer == "theirs"):
            task = task._replace(**dict(zip(fields, there, strict=True)))
    if conflicts:
        raise CkptError(
            f"task '{other.name}' was changed in different ways here and in '{other.remote}'",
            *conflicts,
            "choose with --ours or --theirs; the other text stays in the task's history",
        )
    for check in sorted((*ours.checks, *theirs.checks), key=lambda each: each.time):
        task = task.with_check(check)
    removed = set(base.artifacts) - (set(ours.artifacts) & set(theirs.artifacts))
    takes_state = ours.checkpoint == base.checkpoint or (prefer == "theirs" and theirs.checkpoint != base.checkpoint)
    return task._replace(
        decisions=list(dict.fromkeys([*ours.decisions, *theirs.decisions])),
        artifacts=[each for each in dict.fromkeys([*ours.artifacts, *theirs.artifacts]) if each not in removed],
        checkpoint=theirs.checkpoint if takes_state else ours.checkpoint,
    )
