"""Refuses a restore beforehand if it could not be carried out to the end."""

import os
from collections.abc import Sequence

from git_ckpt import paths
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.index import Edits
from git_ckpt.restore.plan import Op, Plan
from git_ckpt.scan import batches
from git_ckpt.sizes import format_size
from git_ckpt.store.items import DIRECTORY, Item
from git_ckpt.store.state import State
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

_SMALL = 8 << 10
_MOST_KEPT = 48 << 20


def check_plan(ws: Workspace, plan: Plan) -> dict[bytes, bytes]:
    """All content must be whole, and the disk must have room.

    Returns, by hash, as much small content as it is reasonable to keep for writing.
    """
    wanted = [item for item in plan.touched.values() if item and item.kind != DIRECTORY]
    # Small ones first, and otherwise in order, since neighbours in a directory are neighbours in a pack.
    unique = sorted({item.hash: item for item in wanted}.values(), key=lambda item: item.size > _SMALL)
    kept, room = {}, _MOST_KEPT
    for part in batches.split([item.size for item in unique]):
        ws.progress("Checking", part.start, len(unique))
        whole = _check_content(ws, plan, unique[part])
        if (room := room - sum(map(len, whole.values()))) >= 0 and unique[part.start].size <= _SMALL:
            kept.update(whole)
    _check_room(ws, plan, sum([item.size for item in wanted]))
    return kept


def _check_room(ws: Workspace, plan: Plan, written: int) -> None:
    # Each file is written beside the one that it replaces.
    freed = [min(now.size, want.size) for op, _, now, want, _ in plan.steps if op is Op.WRITE and now and want]
    needed = written - sum(freed) + max(freed, default=0)
    disk = os.statvfs(ws.root_fd)
    free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    if disk.f_blocks and needed > free:
        raise CkptError(f"the restore needs {format_size(needed)} and the disk has {format_size(free)} free")


def _check_content(ws: Workspace, plan: Plan, items: Sequence[Item]) -> dict[bytes, bytes]:
    whole = ws.blobs.read_many([item for item in items if item.size <= LARGE])
    for item in items:
        try:
            if (len(whole[item.hash]) if item.hash in whole else sum(map(len, ws.blobs.chunks(item)))) != item.size:
                raise DamageError("a manifest has the wrong size for it")
        except DamageError as error:
            path = next(path for path, each in plan.touched.items() if each is item)
            reason = f"cannot restore {paths.quoted(path)}, so nothing was changed: {error.message}"
            raise DamageError(reason) from None
    return whole


def index_edits(ws: Workspace, current: State, goal: State) -> Edits:
    """What would make the index the goal's, once it is known that nothing locks it and git has every blob."""
    if goal.staged == current.staged:
        return {}
    ws.index.check_unlocked()
    wanted = goal.staged.load(ws.vault)
    if ws.objects.missing([wanted.tree]):
        raise CkptError("cannot restore the index, so nothing was changed: git has pruned it")
    edits = ws.index.records(wanted, ws.index.changed_paths(current.staged.load(ws.vault), wanted))
    blobs = {
        each.oid.decode(): path
        for path, records in edits.items()
        for each in records
        if each.mode != b"160000" and each.tag not in b"NSs"
    }
    if missing := ws.objects.missing(list(blobs)):
        path = paths.quoted(blobs[min(missing)])
        raise CkptError(f"cannot restore the index, so nothing was changed: what was staged for {path} is missing")
    return edits
