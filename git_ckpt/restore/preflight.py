"""Refuses a restore beforehand if it could not be carried out to the end."""

import os
from collections import Counter
from collections.abc import Sequence

from git_ckpt import paths
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.restore.plan import Op, Plan
from git_ckpt.scan import batches
from git_ckpt.sizes import format_size
from git_ckpt.store.items import DIRECTORY, Item
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

_SMALL = 8 << 10  # content up to this size is kept in memory once it is checked,
_MOST_KEPT = 48 << 20  # until there is this much of it


def check_plan(worktree: Worktree, store: Store, plan: Plan) -> dict[bytes, bytes]:
    """All content must be whole, and the disks must have room.

    Returns some of the content by its hash, so that it need not be read again to be written.
    """
    wanted = [item for item in plan.touched.values() if item and item.kind != DIRECTORY]
    # Small ones first, and otherwise in order, since neighbours in a directory are neighbours in a pack.
    unique = sorted({item.hash: item for item in wanted}.values(), key=lambda item: item.size > _SMALL)
    kept, room = {}, _MOST_KEPT
    for part in batches.split([item.size for item in unique]):
        store.progress("Checking", part.start, len(unique))
        content = _check_content(store, plan, unique[part])
        room -= sum(map(len, content.values()))
        if room >= 0 and unique[part.start].size <= _SMALL:
            kept.update(content)
    _check_room(worktree, plan)
    return kept


def _check_room(worktree: Worktree, plan: Plan) -> None:
    growth: Counter[bytes] = Counter()  # by mount point
    overlap: Counter[bytes] = Counter()  # a file is written beside the one that it replaces
    for step in plan.steps:
        if step.want and step.op in (Op.CREATE, Op.WRITE, Op.OVERWRITE):
            mount = plan.obstacles.mount_of(step.path)
            replaced = min(step.now.size, step.want.size) if step.now else 0
            growth[mount] += step.want.size + sum([item.size for _, item in step.contents]) - replaced
            overlap[mount] = max(overlap[mount], replaced)
    for mount, size in growth.items():
        needed = size + overlap[mount]
        disk = os.statvfs(os.path.join(os.fsencode(worktree.repo.root), mount))
        free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
        if disk.f_blocks and needed > free:
            which = f"the disk at {paths.quoted(mount)}" if mount else "the disk"
            raise CkptError(f"the restore needs {format_size(needed)} and {which} has {format_size(free)} free")


def _check_content(store: Store, plan: Plan, items: Sequence[Item]) -> dict[bytes, bytes]:
    """Returns the content of the small ones."""
    content = store.blobs.read_many([item for item in items if item.size <= LARGE])
    for item in items:
        try:
            chunks = [content[item.hash]] if item.hash in content else store.blobs.chunks(item)
            if sum(map(len, chunks)) != item.size:
                raise DamageError("a manifest has the wrong size for it")
        except DamageError as error:
            path = next(path for path, each in plan.touched.items() if each is item)
            reason = f"cannot restore {paths.quoted(path)}, so nothing was changed: {error.message}"
            raise DamageError(reason) from None
    return content
