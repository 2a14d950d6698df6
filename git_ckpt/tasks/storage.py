"""Tasks as refs: each is a chain of commits that hold one `task.json`. Whoever writes holds the lock."""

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
        return f"{self.remote}/{self.name}" if self.remote else self.name

    @property
    def ref(self) -> str:
        return ref_of(self.name, self.remote)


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
        elif ref.startswith(REMOTES) and (remote := place[len(REMOTES) :]).endswith("/tasks"):
            found[name, remote.removesuffix("/tasks")] = listed[ref]
    return found


def read(objects: ObjectReader, name: str, remote: str | None, commit: str) -> Revision:
    label, data = f"{remote}/{name}" if remote else name, b""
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
    commit = objects.commit(TASKS + name)
    return read(objects, name, None, commit.oid) if commit else None


def lookup(repo: Repository, store: Store, label: str) -> Revision | None:
    """`NAME` is this repository's task, or failing that a fetched one. `REMOTE/NAME` is that remote's."""
    remote, _, name = label.rpartition("/")
    found = {where: commit for (each, where), commit in tips(store.refs).items() if each == name}
    if remote or None in found:
        where = remote or None
        return read(store.objects, name, where, found[where]) if where in found else None
    newest = [where for where in found if all(contains(repo, found[where], other) for other in found.values())]
    if found and not newest:
        raise CkptError(f"remotes disagree about task '{name}'", *(f"call it '{where}/{name}'" for where in found))
    return read(store.objects, name, newest[0], found[newest[0]]) if found else None


def find(repo: Repository, store: Store, label: str) -> Revision:
    if revision := lookup(repo, store, label):
        return revision
    hints = did_you_mean(label, [name for name, _ in tips(store.refs)])
    raise CkptError(f"unknown task '{label}'", *hints, "'git ckpt task list' shows them")


def everything(repo: Repository, store: Store) -> tuple[list[Revision], list[CkptError]]:
    """Every task, newest first, less fetched ones that add nothing. And why others cannot be read."""
    found, revisions = tips(store.refs), []
    problems: list[CkptError] = []
    for (name, remote), commit in found.items():
        if not (remote and (name, None) in found and contains(repo, found[name, None], commit)):
            try:
                revisions.append(read(store.objects, name, remote, commit))
            except (MalformedTaskError, NewerFormatError) as error:
                problems.append(error)
    return sorted(revisions, key=lambda each: each.task.time, reverse=True), problems


def merge_base(repo: Repository, one: str, other: str) -> str | None:
    return repo.git.text("merge-base", one, other, accept=(0, 1, 128)) or None


def contains(repo: Repository, commit: str, earlier: str) -> bool:
    return commit == earlier or merge_base(repo, commit, earlier) == earlier


def rivals(repo: Repository, refs: Refs, revision: Revision) -> list[str]:
    """The other versions of a task that hold updates which this one lacks."""
    return [
        f"{remote}/{name}" if remote else name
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


# The checkpoints that tasks are tied to. A task names each by a random key, and a ref keeps it.


def keep(ws: Workspace, name: str, entry: Entry) -> str:
    """Keeps the checkpoint after an entry for a task, and returns its key. The caller holds the lock."""
    key = os.urandom(8).hex()
    publish.label(ws, entry, f"{HANDOFFS}{name}/{key}", f"checkpoint of task {name}", task=name)
    return key


def refs_of(refs: Refs, name: str) -> dict[str, str]:
    """The ref of each of a task's checkpoints, by key. One that was made here wins over a fetched copy."""
    own = f"{HANDOFFS}{name}/"
    copies = [ref for ref in refs.list(REMOTES) if ref.rpartition("/")[0].endswith(f"/handoffs/{name}")]
    return {ref.rpartition("/")[2]: ref for ref in (*copies, *refs.list(own))}


def target(ws: Workspace, ref: str | None) -> Target | None:
    """None if the checkpoint is not here, or cannot be used."""
    try:
        return revisions.resolve(ws, ref) if ref else None
    except CkptError:
        return None
