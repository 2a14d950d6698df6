"""The checkpoints that tasks are tied to. A task names each by a random key, and a ref keeps it."""

import os

from git_ckpt.capture import publish
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import Entry
from git_ckpt.restore import targets
from git_ckpt.restore.targets import Target
from git_ckpt.store.commits import HANDOFFS, REMOTES
from git_ckpt.workspace import Workspace


def keep(ws: Workspace, name: str, entry: Entry) -> str:
    """Keeps the checkpoint after an entry for a task, and returns its key. The caller holds the lock."""
    key = os.urandom(8).hex()
    publish.label(ws, entry, f"{HANDOFFS}{name}/{key}", f"checkpoint of task {name}", task=name)
    return key


def refs_of(ws: Workspace, name: str) -> dict[str, str]:
    """The ref of each of a task's checkpoints, by key. One that was made here wins over a fetched copy."""
    own = f"{HANDOFFS}{name}/"
    copies = [ref for ref in ws.refs.list(REMOTES) if ref.rpartition("/")[0].endswith(f"/handoffs/{name}")]
    return {ref.rpartition("/")[2]: ref for ref in (*copies, *ws.refs.list(own))}


def target(ws: Workspace, ref: str | None) -> Target | None:
    """None if the checkpoint is not here, or cannot be used."""
    try:
        return targets.resolve(ws, ref) if ref else None
    except CkptError:
        return None
