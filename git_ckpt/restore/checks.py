"""Refuses a restore beforehand if it could not be carried out to the end."""

import os
from collections.abc import Sequence

from git_ckpt import paths
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.index import Edits
from git_ckpt.restore.plan import Op, Step
from git_ckpt.scan import batches
from git_ckpt.sizes import format_size
from git_ckpt.store.items import DIRECTORY, Item
from git_ckpt.store.state import State
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

_MOST_KEPT = 64 << 20


def check_steps(ws: Workspace, steps: Sequence[Step]) -> dict[bytes, bytes]:
    """All content must be whole, and the disk must have room.

    Returns, by hash, as much of the smallest content as it is reasonable to keep for writing.
    """
    writes = [(step.path, step.now, step.want) for step in steps if step.op is Op.WRITE and step.want]
    for step in steps:
        writes += [(step.path + b"/" + path, None, item) for path, item in step.contents if item.kind != DIRECTORY]
    unique = sorted({want.hash: (path, want) for path, _, want in writes}.values(), key=lambda each: each[1].size)
    kept, room = {}, _MOST_KEPT
    for part in batches.split([item.size for _, item in unique]):
        ws.progress("Checking", part.start, len(unique))
        whole = _check_content(ws, unique[part])
        if (room := room - sum(map(len, whole.values()))) >= 0:
            kept.update(whole)
    _check_room(ws, writes)
    return kept


def _check_room(ws: Workspace, writes: Sequence[tuple[bytes, Item | None, Item]]) -> None:
    # Each file is written beside the one that it replaces.
    needed = sum(max(0, want.size - (now.size if now else 0)) for _, now, want in writes)
    needed += max((min(now.size, want.size) for _, now, want in writes if now), default=0)
    disk = os.statvfs(ws.root_fd)
    free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    if disk.f_blocks and needed > free:
        raise CkptError(f"the restore needs {format_size(needed)} and the disk has {format_size(free)} free")


def _check_content(ws: Workspace, wanted: Sequence[tuple[bytes, Item]]) -> dict[bytes, bytes]:
    whole = ws.blobs.read_many([item for _, item in wanted if item.size <= LARGE])
    for path, item in wanted:
        try:
            if (len(whole[item.hash]) if item.hash in whole else sum(map(len, ws.blobs.chunks(item)))) != item.size:
                raise DamageError("a manifest has the wrong size for it")
        except DamageError as error:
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
