"""The slow, obvious twin of the C core. It shares no code with the product."""

import os
import stat
import struct

SECOND = 10**9
HEADER, RECORD = 80, 84


def describe(status, now):
    """What the table keeps of one lstat: inode, size, mtime, ctime, mode, and whether it is too new to trust."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino, 0, 0, 0, status.st_mode, False
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode, is_racy(status, now)


def is_racy(status, now):
    tick = 0
    if status.st_ctime_ns % SECOND == 0:
        tick = 2 * SECOND
    elif status.st_ctime_ns % (SECOND // 100) == 0:
        tick = SECOND // 100
    return status.st_ctime_ns >= now - tick


class Table:
    def __init__(self, root):
        self.root = os.fsencode(root)
        self.known = {}

    def forget(self, top):
        self.known = {path: it for path, it in self.known.items() if top and not (path + b"/").startswith(top + b"/")}

    def scan(self, directories, now):
        """For each reported directory, its names with their stats and the changed ones. None if it is unlistable."""
        reports = {}
        for directory in list(self.known) if directories is None else directories:
            before, listing = self.known.pop(directory, None), self._list(directory, now)
            if listing is None:
                reports[directory] = None
                continue
            self.known[directory] = listing
            changed = {name for name, seen in listing.items() if seen[-1] or seen != (before or {}).get(name)}
            is_new = is_racy(os.lstat(os.path.join(self.root, directory)), now)
            if directories is not None or changed or is_new or list(listing) != list(before):
                reports[directory] = listing, changed
        return reports

    def _list(self, directory, now):
        place = os.path.join(self.root, directory) if directory else self.root
        if os.path.islink(place) or not os.path.isdir(place):
            return None
        names = [name for name in os.listdir(place) if directory or name != b".git"]
        return {name: describe(os.lstat(os.path.join(place, name)), now) for name in names}


def read_node(data):
    """A manifest node's records by name, as docs/internals/formats.md lays it out. None if it is malformed."""
    if len(data) < HEADER or data[:4] != b"CKN1":
        return None
    (count,) = struct.unpack_from("<I", data, 4)
    *names, rest = data[HEADER + count * RECORD :].split(b"\0")
    if rest or len(names) != count or names != sorted(set(names)):
        return None
    if any(name in (b"", b".", b"..") or b"/" in name for name in names):
        return None
    return {name: data[HEADER + at * RECORD :][:RECORD] for at, name in enumerate(names)}


def differing_names(old, new):
    a, b = read_node(old), read_node(new)
    return [name for name in sorted(a.keys() | b.keys()) if a.get(name) != b.get(name)]
