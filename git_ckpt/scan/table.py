"""The stat table: how each directory looked when it was last listed. The C core holds and fills it."""

import os
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from stat import S_ISDIR
from typing import NamedTuple

from blake3 import blake3

from git_ckpt import files, paths
from git_ckpt._native import ffi, lib

STAT = struct.Struct("=QQqqII")
_REPORT = struct.Struct("=5I")
_MAGIC = b"CKT1"
_HEADER = struct.Struct("=4s32s32sI")  # magic, checksum, manifest, size of the suspects
_MOST_SECONDS = (2**63 - 1) // 10**9 - 1

THREADS = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Stat(NamedTuple):
    inode: int
    size: int
    mtime: int
    ctime: int
    mode: int
    racy: int = 0

    @classmethod
    def of(cls, stat: os.stat_result) -> "Stat":
        return cls(stat.st_ino, stat.st_size, _clamped(stat.st_mtime_ns), _clamped(stat.st_ctime_ns), stat.st_mode)

    def same(self, other: "Stat") -> bool:
        return self[:5] == other[:5]


def _clamped(nanoseconds: int) -> int:
    """A time as the C core keeps it, in 64 bits."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    return max(-_MOST_SECONDS, min(seconds, _MOST_SECONDS)) * 10**9 + fraction


class Listing(NamedTuple):
    directory: bytes
    error: int  # why it could not be listed, or 0
    names: list[bytes]
    stats: bytes
    changed: tuple[int, ...]  # positions of the names that the table could not vouch for

    def stat(self, position: int) -> Stat:
        return tuple.__new__(Stat, STAT.unpack_from(self.stats, position * STAT.size))  # `_make`, but quicker


class StatTable:
    """A cache. An unchanged stat means that the file is still as `manifest` records it."""

    def __init__(self, root_fd: int) -> None:
        self._root_fd = root_fd
        table = lib.ckpt_table_new()
        if table == ffi.NULL:
            raise MemoryError
        self._table = ffi.gc(table, lib.ckpt_table_free)
        self.manifest: bytes | None = None
        self.suspects: set[bytes] = set()  # to be looked at again, whatever their stat says
        self.is_modified = False
        self.now = 0  # the file system's clock before the scan

    @classmethod
    def load(cls, root_fd: int, path: str) -> "StatTable":
        """The table in a file, or an empty one if that is missing or damaged."""
        table = cls(root_fd)
        with suppress(OSError, struct.error):
            data = memoryview(files.read_if_present(path) or b"")
            magic, checksum, manifest, size = _HEADER.unpack_from(data)
            body = data[_HEADER.size + size :]
            if magic == _MAGIC and blake3(data[36:]).digest() == checksum:
                if lib.ckpt_table_load(table._table, ffi.from_buffer(body), len(body)):
                    return cls(root_fd)
                table.manifest = manifest
                table.suspects = set(data[_HEADER.size : _HEADER.size + size].tobytes().split(b"\0")[:-1])
        return table

    def save(self, path: str) -> None:
        assert self.manifest is not None
        suspects = b"".join(suspect + b"\0" for suspect in self.suspects)
        head = _HEADER.pack(_MAGIC, b"", self.manifest, len(suspects))[36:] + suspects
        body = _output(lib.ckpt_table_dump, self._table)
        checksum = blake3(head).update(body).digest()
        files.replace(path, _MAGIC + checksum + head, body, durable=False)
        self.is_modified = False

    @classmethod
    def first_walk(cls, root: bytes) -> "StatTable":
        """A table of every directory below `root`, with no regard to scope. For tests and benchmarks."""
        table = cls(os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        table.now = 2**62
        directories = [b""]
        while directories:
            directories = [
                paths.join(listing.directory, name)
                for listing in table.scan(directories)
                for position, name in enumerate(listing.names)
                if S_ISDIR(listing.stat(position).mode)
            ]
        return table

    def directories(self) -> list[bytes]:
        return _output(lib.ckpt_table_directories, self._table).split(b"\0")[:-1]

    def forget(self, directory: bytes) -> None:
        lib.ckpt_table_forget(self._table, directory)
        self.is_modified = True

    def scan(self, directories: Collection[bytes] | None = None) -> list[Listing]:
        """Lists the given directories. With none, lists all that it knows and returns those that differ."""
        wanted = ffi.NULL if directories is None else b"".join(each + b"\0" for each in directories)
        count = len(directories or ())
        listings = list(_parse(_output(lib.ckpt_scan, self._table, self._root_fd, wanted, count, self.now, THREADS)))
        self.is_modified |= bool(listings)
        return listings


def _output(function: "ffi.CData", *arguments: object) -> bytes:
    """Calls a function of the C core that fills a buffer."""
    out = ffi.new("ckpt_buffer *")
    try:
        if error := function(*arguments, out):
            raise OSError(error, os.strerror(error))
        return bytes(ffi.buffer(out.data, out.size)) if out.size else b""
    finally:
        lib.ckpt_buffer_free(out)


def _parse(reports: bytes) -> Iterator[Listing]:
    end = 0
    while end < len(reports):
        error, path_size, count, names_size, changed = _REPORT.unpack_from(reports, end)
        path = end + _REPORT.size
        stats = path + path_size
        names = stats + count * STAT.size
        positions = names + names_size
        end = positions + 4 * changed
        yield Listing(
            reports[path:stats],
            error,
            reports[names:positions].split(b"\0")[:-1],
            reports[stats:names],
            struct.unpack_from(f"={changed}I", reports, positions),
        )
