"""Fetches shared checkpoints and tasks. Nothing of this repository's own is ever replaced by them."""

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
    name: str  # with the remote's
    commit: str
    change: str


def fetch(repo: Repository, store: Store, remote: Remote, *, prune: bool) -> tuple[list[Incoming], list[str]]:
    """Returns all that the remote has, and what was wrong with the rest."""
    before = remote.known()
    remote.fetch(prune=prune)
    with store.locked():
        after, incoming, problems = remote.known(), [], []
        for ref, oid in {**before, **after}.items():
            kind, name, *rest = ref.split("/")
            change = PRUNED if ref not in after else {None: NEW, oid: UNCHANGED}.get(before.get(ref), REPLACED)
            if ref in after and (len(rest) != (kind == HANDOFFS) or store.objects.commit(oid) is None):
                store.refs.delete(remote.prefix + ref)
                problems.append(f"ignoring '{ref}' of '{remote.name}', which is neither a checkpoint nor a task")
            elif kind in _KINDS:
                try:
                    change = (
                        _follow(repo, store, remote, name, oid, change) if kind == TASKS and ref in after else change
                    )
                except CkptError as error:
                    problems.append(error.message)
                else:
                    incoming.append(Incoming(_KINDS[kind], f"{remote.name}/{name}", oid, change))
    return incoming, problems


def _follow(repo: Repository, store: Store, remote: Remote, name: str, commit: str, change: str) -> str:
    """Moves this repository's task forward, if the fetched one has all of its history."""
    storage.read(store.objects, name, remote.name, commit)
    own = storage.own(store.objects, name)
    if own is None:
        return UPDATED if change == REPLACED else change
    if storage.contains(repo, own.commit, commit):
        return UNCHANGED
    if not storage.contains(repo, commit, own.commit):
        return DIVERGED
    store.refs.update([(own.ref, commit)])
    return UPDATED
