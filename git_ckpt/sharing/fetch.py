"""Fetches shared checkpoints and tasks. They never replace this repository's own; a task only moves forward."""

from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.sharing.remote import HANDOFFS, SAVED, TASKS, Remote
from git_ckpt.store.store import Store
from git_ckpt.tasks import storage

NEW, UNCHANGED, REPLACED, UPDATED, DIVERGED, PRUNED = "new", "unchanged", "replaced", "updated", "diverged", "pruned"
_KINDS = {SAVED: "checkpoint", TASKS: "task"}


class Incoming(NamedTuple):
    kind: str  # checkpoint or task
    name: str  # as REMOTE/NAME
    commit: str
    change: str


def fetch(repo: Repository, store: Store, remote: Remote, *, prune: bool) -> tuple[list[Incoming], list[str]]:
    """Returns the remote's checkpoints and tasks, and a message for each ref that could not be used."""
    before = remote.known()
    remote.fetch(prune=prune)
    incoming, problems = [], []
    with store.locked(), store.locks.tasks.held():
        after = remote.known()
        for ref, commit in {**before, **after}.items():
            if ref in after and not _is_well_formed(store, ref, commit):
                store.refs.delete(remote.prefix + ref)
                problems.append(f"ignoring '{ref}' of '{remote.name}', which is neither a checkpoint nor a task")
                continue
            kind, name = ref.split("/")[:2]
            if kind not in _KINDS:
                continue
            change = _change(before.get(ref), after.get(ref))
            if kind == TASKS and change != PRUNED:
                try:
                    change = _fast_forward_task(repo, store, remote, name, commit, change)
                except CkptError as error:
                    problems.append(error.message)
                    continue
            incoming.append(Incoming(_KINDS[kind], f"{remote.name}/{name}", commit, change))
    return incoming, problems


def _is_well_formed(store: Store, ref: str, oid: str) -> bool:
    """It must point at a commit, and be `saved/NAME`, `tasks/NAME` or `handoffs/NAME/KEY`."""
    parts = ref.split("/")
    return len(parts) == (3 if parts[0] == HANDOFFS else 2) and store.objects.commit(oid) is not None


def _change(before: str | None, after: str | None) -> str:
    if after is None:
        return PRUNED
    if before is None:
        return NEW
    return UNCHANGED if before == after else REPLACED


def _fast_forward_task(repo: Repository, store: Store, remote: Remote, name: str, commit: str, change: str) -> str:
    """Moves this repository's task forward, if the fetched one has all of its history. Returns what happened."""
    storage.read(store.objects, name, remote.name, commit)  # raises if it is malformed
    own = storage.own(store.objects, name)
    if own is None:
        return UPDATED if change == REPLACED else change
    if storage.contains(repo, own.commit, commit):
        return UNCHANGED
    if not storage.contains(repo, commit, own.commit):
        return DIVERGED
    store.refs.update([(own.ref, commit)])
    return UPDATED
