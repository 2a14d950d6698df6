"""Points a walk at the included roots. Below them, it goes on as it does in the workspace."""

import os
from collections.abc import Collection
from stat import S_ISDIR

from git_ckpt import paths
from git_ckpt.capture.found import GONE, kind_of
from git_ckpt.capture.walk import Walk
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import below
from git_ckpt.workspace import Workspace

# Another file system may stamp times more coarsely than the one whose clock we read.
_RACY = 2 * 10**9


def look_beyond(ws: Workspace, walk: Walk, base: bytes, roots: Collection[bytes]) -> None:
    """Passages are never listed or watched, so each root's own stat is taken at every checkpoint."""
    if not roots:
        if ws.manifests.lookup(base, paths.TOP):
            walk.edits[paths.TOP] = None
        return
    walk.passages = included.passages(roots)
    for directory in walk.passages:
        node = below(ws.manifests.lookup(base, directory))
        walk.edits.update({paths.join(directory, name): None for name in ws.manifests.node(node).names})
    for directory in walk.passages:
        walk.edits[directory] = included.PASSAGE._replace(hash=below(ws.manifests.lookup(base, directory)))

    known, settled = ws.facts.get("included") or {}, {}
    for path in (*roots, *{paths.join(paths.parent(root), paths.TEMPORARY) for root in roots}):
        try:
            stat = Stat.of(os.lstat(path))
        except OSError as error:
            if error.errno not in GONE and path in roots:
                walk.edits[path] = Item(Kind.UNLISTED, Reason.UNREADABLE)
            continue
        if path not in roots:  # left by a restore that was killed
            walk.edits[path] = Item(kind_of(stat), Reason.OWN)
            continue
        if not S_ISDIR(stat.mode) and stat.ctime < ws.table.now - _RACY:
            settled[os.fsdecode(path)] = list(stat)
        walk.edits.pop(path, None)
        walk.start_at(path, stat, is_fresh=known.get(os.fsdecode(path)) != list(stat))
    if settled != known:
        ws.facts.set("included", settled)
