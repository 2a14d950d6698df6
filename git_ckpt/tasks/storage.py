"""Tasks as refs: each is a chain of commits that hold one `task.json`. Whoever writes holds the lock.

A task names each of its checkpoints by a random key, and a ref under `handoffs/NAME/KEY` keeps that checkpoint.
A label is `NAME` for this repository's version of a task, and `REMOTE/NAME` for a fetched one.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from git_ckpt.capture import publish
from git_ckpt.errors import CkptError, DamageError, NewerFormatError, did_you_mean
from git_ckpt.git.objects import REGULAR, ObjectReader, ObjectWriter
from git_ckpt.git.refs import Refs
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import Entry
from git_ckpt.restore import revisions
from git_ckpt.restore.revisions import Target
from git_ckpt.store.commits import HANDOFFS, REMOTES, TASKS
from git_ckpt.store.store import Store
from git_ckpt.tasks import model
from git_ckpt.tasks.model import MalformedTaskError, Task
from git_ckpt.workspace import Workspace

_FILE = "task.json"


class Revision(NamedTuple):
    name: str
    remote: str | None  # where it was fetched from, if it is not this repository's own ref
    commit: str
    task: Task

    @property
    def label(self) -> str:
        return _label(self.name, self.remote)

    @property
    def ref(self) -> str:
        return ref_of(self.name, self.remote)


def _label(name: str, remote: str | None) -> str:
    return f"{remote}/{name}" if remote else name


def ref_of(name: str, remote: str | None = None) -> str:
    return f"{REMOTES}{remote}/tasks/{name}" if remote else TASKS + name


def tips(refs: Refs) -> dict[tuple[str, str | None], str]:
    """The commit of each task, by name and remote. This repository's own come first."""
    found: dict[tuple[str, str | None], str] = {}
    listed = refs.list(TASKS, REMOTES)
    for ref in sorted(listed, key=lambda ref: ref.startswith(REMOTES)):
        place, _, name = ref.rpartition("/")
        if f"{place}/" == TASKS:
            found[name, None] = listed[ref]
        elif place.startswith(REMOTES) and place.removeprefix(REMOTES).endswith("/tasks"):
            found[name, place.removeprefix(REMOTES).removesuffix("/tasks")] = listed[ref]
    return found


def read(objects: ObjectReader, name: str, remote: str | None, commit: str) -> Revision:
    label = _label(name, remote)
    data = b""
    try:
        with closing(objects.chunks(f"{commit}:{_FILE}")) as chunks:  # type: ignore[type-var]
            for chunk in chunks:
                data += chunk
                if len(data) > model.MOST_BYTES:
                    raise MalformedTaskError(f"task {label} is too large")
    except DamageError:
        raise MalformedTaskError(f"task {label} is malformed") from None
    return Revision(name, remote, commit, model.decode(data, label))


def own(objects: ObjectReader, name: str) -> Revision | None:
    """This repository's version of a task."""
    commit = objects.commit(TASKS + name)
    return read(objects, name, None, commit.oid) if commit else None


def lookup(repo: Repository, store: Store, label: str) -> Revision | None:
    """`NAME` is this repository's task, or failing that a fetched one. `REMOTE/NAME` is that remote's."""
    remote, _, name = label.rpartition("/")
    commits = {where: commit for (each, where), commit in tips(store.refs).items() if each == name}
    if remote or None in commits:
        where = remote or None
        return read(store.objects, name, where, commits[where]) if where in commits else None
    if not commits:
        return None
    for where, commit in commits.items():
        if all(contains(repo, commit, other) for other in commits.values()):
            return read(store.objects, name, where, commit)
    raise CkptError(f"remotes disagree about task '{name}'", *(f"call it '{where}/{name}'" for where in commits))


def find(repo: Repository, store: Store, label: str) -> Revision:
    if revision := lookup(repo, store, label):
        return revision
    hints = did_you_mean(label, [name for name, _ in tips(store.refs)])
    raise CkptError(f"unknown task '{label}'", *hints, "'git ckpt task list' shows them")


def all_tasks(repo: Repository, store: Store) -> tuple[list[Revision], list[CkptError]]:
    """The tasks, newest first, and an error for each unreadable one. A fetched version that adds nothing is omitted."""
    commits = tips(store.refs)
    revisions = []
    problems: list[CkptError] = []
    for (name, remote), commit in commits.items():
        own_commit = commits.get((name, None))
        if remote and own_commit and contains(repo, own_commit, commit):
            continue
        try:
            revisions.append(read(store.objects, name, remote, commit))
        except (MalformedTaskError, NewerFormatError) as error:
            problems.append(error)
    return sorted(revisions, key=lambda each: each.task.time, reverse=True), problems


def merge_base(repo: Repository, one: str, other: str) -> str | None:
    return repo.git.text("merge-base", one, other, accept=(0, 1, 128)) or None


def contains(repo: Repository, commit: str, earlier: str) -> bool:
    return commit == earlier or merge_base(repo, commit, earlier) == earlier


def diverged_versions(repo: Repository, refs: Refs, revision: Revision) -> list[str]:
    """The labels of the other versions of a task that hold updates which this one lacks."""
    return [
        _label(name, remote)
        for (name, remote), commit in tips(refs).items()
        if name == revision.name and not contains(repo, revision.commit, commit)
    ]


def history(repo: Repository, objects: ObjectReader, tip: Revision) -> Iterator[Revision]:
    """Newest first. A revision that cannot be read is passed over."""
    for commit in repo.git.text("rev-list", "--date-order", tip.commit, "--").split():
        try:
            yield read(objects, tip.name, tip.remote, commit)
        except (MalformedTaskError, NewerFormatError):
            continue


def write(repo: Repository, refs: Refs, name: str, task: Task, event: str, parents: Sequence[str]) -> Revision:
    task = task._replace(event=event, time=time.time(), by=repo.settings.get("user.name", ""))
    with ObjectWriter(repo) as writer:
        tree = writer.add_tree({os.fsencode(_FILE): (REGULAR, writer.add_bytes(task.encode()))})
        commit = writer.add_commit(tree, parents, f"task {name}: {event}\n", task.time)
    refs.update([(TASKS + name, commit)])
    return Revision(name, None, commit, task)


def keep_checkpoint(ws: Workspace, name: str, entry: Entry) -> str:
    """Keeps the checkpoint after an entry for a task, and returns its key. The caller holds the lock."""
    key = os.urandom(8).hex()
    publish.label(ws, entry, f"{HANDOFFS}{name}/{key}", f"checkpoint of task {name}", task=name)
    return key


def refs_of(refs: Refs, name: str) -> dict[str, str]:
    """The ref of each of a task's checkpoints, by key. One that was made here wins over a fetched copy."""
    own = f"{HANDOFFS}{name}/"
    copies = [ref for ref in refs.list(REMOTES) if ref.rpartition("/")[0].endswith(f"/handoffs/{name}")]
    return {ref.rpartition("/")[2]: ref for ref in (*copies, *refs.list(own))}


def resolve_checkpoint(ws: Workspace, ref: str | None) -> Target | None:
    """None if the checkpoint is not here, or cannot be used."""
    try:
        return revisions.resolve(ws, ref) if ref else None
    except CkptError:
        return None
