"""The journal as a user browses it: entries by path, which of them are gone, and dropping one."""

from collections.abc import Sequence
from itertools import islice

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import SAVE, Entry
from git_ckpt.pathspec import Pathspec
from git_ckpt.restore.targets import Target, published
from git_ckpt.store.database import INTENT
from git_ckpt.workspace import Workspace


def entries(ws: Workspace, pathspec: Pathspec | None = None, most: int | None = None) -> list[Entry]:
    """Newest first."""
    if not pathspec:
        return list(islice(ws.journal.select(), most))
    ids = {
        change.entry
        for prefix in {spec.prefix for spec in pathspec.included} or {b""}
        for change in ws.journal.changes("path >= ? AND path < ?", prefix, prefix + b"\xff" * 8)
        if change.path not in (paths.INDEX, paths.HEAD) and pathspec.matches(change.path)
    }
    return [entry for id in sorted(ids, reverse=True)[:most] if (entry := ws.journal.get(id))]


def gone(ws: Workspace, shown: Sequence[Entry]) -> set[int]:
    """The entries whose checkpoint has expired, or was dropped, or purged by `git reflog expire`."""
    ended = [entry for entry in shown if entry.after]
    if not ended:
        return set()
    bounds = min(entry.after or 0 for entry in ended), max(entry.after or 0 for entry in ended)
    known = ws.checkpoints.select("id BETWEEN ? AND ?", *bounds)
    commits = {each.id: each.commit for each in known if each.state}
    own = {entry.id: entry.details.get("commit") for entry in ended if entry.kind == SAVE}
    pruned = ws.objects.missing([*filter(None, {*commits.values(), *own.values()})])

    def is_kept(entry: Entry) -> bool:
        if entry.details.get("dropped"):
            return False
        if own.get(entry.id) and own[entry.id] not in pruned:
            return True
        return entry.after in commits and commits[entry.after or 0] not in pruned

    return {entry.id for entry in ended if not is_kept(entry)}


def drop(ws: Workspace, target: Target) -> None:
    """Forgets a checkpoint. Its content stays until a gc finds that nothing else needs it."""
    checkpoint, entry = target.checkpoint, target.entry
    if target.ref:
        ws.refs.delete(target.ref)
        if entry and entry.kind == SAVE:  # any other only loses a name that it was given
            with ws.transaction():
                ws.journal.update(entry, details={**entry.details, "dropped": True})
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
