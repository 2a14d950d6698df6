"""Directories that we have just made. Their small files were read back as they were written."""

from collections.abc import Iterator
from stat import S_IFDIR, S_IFREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.scan.table import STAT, Listing
from git_ckpt.store.items import DIRECTORY, FILE, PLAIN, Item
from git_ckpt.store.node import Node
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace


class Written(NamedTuple):
    path: bytes
    item: Item
    finished: int  # the file system's clock after the last write, and before the directory got its name


def vouch(ws: Workspace, written: Written) -> list[bytes]:
    """Fills the stat table for all of it. Returns the paths that may not be as its item has them."""
    nodes, pending = {}, [(written.path, written.item.hash)]
    while pending:
        directory, manifest = pending.pop()
        nodes[directory] = node = ws.manifests.node(manifest)
        pending += [(paths.join(directory, name), item.hash) for name, item in node.directories()]
    now, ws.table.now = ws.table.now, written.finished  # so whatever has changed since then is racy
    listings = ws.table.scan(nodes.keys())
    ws.table.now = now
    doubtful = [listing.directory for listing in listings if listing.error]
    for listing in listings:
        doubtful += (paths.join(listing.directory, name) for name in _doubtful(listing, nodes[listing.directory]))
    return doubtful


def _doubtful(listing: Listing, node: Node) -> Iterator[bytes]:
    """Links and large files are among them, since the C core has not read those back."""
    seen = dict(zip(listing.names, STAT.iter_unpack(listing.stats), strict=True))
    for name, (kind, reason, mode, size, mtime, _, _) in node.items():
        _, seen_size, seen_mtime, _, seen_mode, is_racy = seen.pop(name, (0, 0, 0, 0, 0, 0))
        if kind == FILE:
            is_same = seen_mode == S_IFREG | mode and seen_size == size <= LARGE and not is_racy
            if not (is_same and (seen_mtime == mtime or reason == PLAIN)):
                yield name
        elif kind != DIRECTORY or seen_mode != S_IFDIR | mode:
            yield name
    yield from seen
