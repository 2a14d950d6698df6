"""Recognises files whose content is kept already, which spares them the classifier, the budget and the vault.

That is nearly every file in a first save, after a `touch`, and when a restore reads back a whole directory.
Each is still read and hashed. One that turns out to be something else goes the usual way.
"""

from collections.abc import Sequence
from stat import S_IMODE

from git_ckpt.git import rules
from git_ckpt.scan.reader import Content, Reader, as_request
from git_ckpt.scan.table import Stat
from git_ckpt.store.items import FILE, PLAIN, Item, as_item
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

Likeness = Item | str  # an item that a file may be, or the id of the blob that is staged at its path
Familiar = tuple[bytes, Stat, Likeness, Item | None]  # the last is its previous item


def recognise(ws: Workspace, files: Sequence[Familiar]) -> list[Item | None]:
    """Each file's item, if it is what it was taken for."""
    requests = [as_request((path, stat, isinstance(like, str), None)) for path, stat, like, _ in files]
    filtering = rules.ask_filtered(ws.repo, [request.path for request in requests if request.wants_oid])
    items = []
    try:
        for (_, stat, like, _), content in zip(
            files, Reader(ws.root_fd, ws.repo.hasher, LARGE).read_all(requests), strict=True
        ):
            items.append(content and _item(stat, like, content))
            if not len(items) % 256:
                ws.progress("Reading", len(items), len(files))
    finally:
        filtered = filtering()
    return (
        [None if file[0] in filtered else item for file, item in zip(files, items, strict=True)] if filtered else items
    )


def _item(stat: Stat, like: Likeness, content: Content) -> Item | None:
    if isinstance(like, str):
        reason, oid, is_same = PLAIN, content.oid.ljust(32, b"\0"), content.oid.hex() == like
    else:
        reason, oid, is_same = like.reason, like.oid, content.hash == like.hash
    mtime = 0 if reason == PLAIN else stat.mtime
    return as_item((FILE, reason, S_IMODE(stat.mode), stat.size, mtime, content.hash, oid)) if is_same else None
