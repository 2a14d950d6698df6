"""Forgets one checkpoint."""

from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import SAVE
from git_ckpt.restore.targets import Target, published
from git_ckpt.store.database import INTENT
from git_ckpt.workspace import Workspace


def drop(ws: Workspace, target: Target) -> None:
    """Its content stays until a gc finds that nothing else needs it."""
    checkpoint, entry = target.checkpoint, target.entry
    if target.ref:
        ws.refs.delete(target.ref)
        if entry and entry.kind == SAVE:  # any other only loses a name that it was given
            with ws.transaction():
                ws.journal.annotate(entry, dropped=True)
        return
    if entry and entry.kind == SAVE and not target.is_before:
        raise CkptError(f"checkpoint {target.label} is not saved any more")
    if checkpoint is None or checkpoint.workspace != ws.id:
        raise CkptError(f"checkpoint {target.label} is not one of this workspace's")
    if checkpoint.id == ws.checkpoints.newest().id or ws.facts.get(INTENT):
        reason = "a restore is unfinished" if ws.facts.get(INTENT) else "it is the newest, and the next is built on it"
        raise CkptError(f"cannot drop checkpoint {target.label}: {reason}")
    commit = published(ws, target)
    with ws.transaction():
        ws.checkpoints.mark_gone(checkpoint.id)
    ws.refs.unlog(ws.auto_ref, lambda each: each.commit == commit)
