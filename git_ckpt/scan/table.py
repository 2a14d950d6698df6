"""The stat table: how each directory looked when it was last listed. The C core holds and fills it."""

import os
import struct
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple

from blake3 import blake3

from git_ckpt.platform import files, threads
from git_ckpt.platform.native import ffi, lib, output

STAT = struct.Struct("=QQqqII")
_REPORT = struct.Struct("=q6I")
_MAGIC = b"CKT1"
_SEAL = struct.Struct("=4s32s")  # the magic, and the checksum of the rest of a segment
_HEADER = struct.Struct("=32sQQ")  # the manifest, and the sizes of the suspects and of the directories
_MOST_SECONDS = (2**63 - 1) // 10**9 - 1


class Stat(NamedTuple):
    inode: int
    size: int
    mtime: int
    ctime: int
    mode: int
    racy: int = 0  # 1 if it changed as late as the scan, so that a further change might leave the stat the same

    @classmethod
    def of(cls, stat: os.stat_result) -> "Stat":
        times = _clamped(stat.st_mtime_ns), _clamped(stat.st_ctime_ns)
        return cls(stat.st_ino, stat.st_size, *times, files.mode_of(stat))

    def same(self, other: "Stat") -> bool:
        """Whether they agree in everything but `racy`."""
        return self[:5] == other[:5]


def _clamped(nanoseconds: int) -> int:
    """A time as the C core keeps it, in 64 bits."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    return max(-_MOST_SECONDS, min(seconds, _MOST_SECONDS)) * 10**9 + fraction


class Listing(NamedTuple):
    """One directory as a scan found it."""

    directory: bytes
    error: int  # why it could not be listed, or 0
    names: list[bytes]
    stats: bytes  # packed, one for each name
    changed: tuple[int, ...]  # positions of the names that are new, changed or racy
    ctime: int  # the directory's own, from after it was listed
    is_racy: bool  # that ctime is as new as the scan, so a name may have come or gone meanwhile

    def stat(self, position: int) -> Stat:
        return Stat(*STAT.unpack_from(self.stats, position * STAT.size))

    def racy_files(self) -> dict[bytes, int]:
        """The ctime of each name that is as new as the scan."""
        words = STAT.size // 4
        flags = memoryview(self.stats).cast("I")[words - 1 :: words]
        return {self.names[at]: self.stat(at).ctime for at in self.changed if flags[at]} if any(flags) else {}

    def stats_of(self, names: Set[bytes]) -> dict[bytes, Stat]:
        """The stats of these names, all of which must be in the listing."""
        if len(names) == len(self.names):
            return dict(zip(self.names, starmap(Stat, STAT.iter_unpack(self.stats)), strict=True))
        return {name: self.stat(position) for position, name in enumerate(self.names) if name in names}


class StatTable:
    """A cache. While a file's stat is the one in the table, its content is the one in `manifest`."""

    def __init__(self, root_fd: int) -> None:
        self._root_fd = root_fd
        table = lib.ckpt_table_new()
        if table == ffi.NULL:
            raise MemoryError
        self._table = ffi.gc(table, lib.ckpt_table_free)
        self.manifest: bytes | None = None
        self.suspects: set[bytes] = set()  # to be looked at again, whatever their stat says
        self.now = 0  # the file system's clock before the scan
        self._file: files.Signature | None = None  # of the saved file, if appending can bring it up to date
        self.ahead: list[Listing] | None = None  # a full scan's results, kept for the next call that asks for one
        self._room = 0  # bytes that may be appended before the file is written afresh
        self._saved: tuple[bytes | None, set[bytes]] = None, set()  # the manifest and suspects in the file

    @classmethod
    def load(cls, root_fd: int, path: str) -> "StatTable":
        """Reads a saved table: segments, each of which updates those before it. It stops at a damaged one."""
        table, signature = cls(root_fd), files.signature(path)
        with suppress(OSError, struct.error):
            rest = memoryview(files.read_if_present(path) or b"")
            while rest:
                magic, checksum = _SEAL.unpack_from(rest)
                manifest, suspects_size, size = _HEADER.unpack_from(rest, _SEAL.size)
                start = _SEAL.size + _HEADER.size + suspects_size
                if magic != _MAGIC or blake3(rest[_SEAL.size : start + size]).digest() != checksum:
                    return table
                body = rest[start : start + size]
                if lib.ckpt_table_load(table._table, ffi.from_buffer(body), len(body)):
                    return cls(root_fd)
                is_first_segment = table.manifest is None
                table._room = size // 8 if is_first_segment else table._room - (start + size)
                table.manifest = manifest
                table.suspects = set(rest[start - suspects_size : start].tobytes().split(b"\0")[:-1])
                rest = rest[start + size :]
            table._file, table._saved = signature, (table.manifest, {*table.suspects})
        return table

    def scan_ahead(self, now: int) -> None:
        """Scans in full, and keeps the results for the next call that asks for them."""
        self.now = now
        self.ahead = self.scan()

    def save(self, path: str) -> None:
        """Adds what has changed to the file, or writes it afresh. The caller keeps other writers out."""
        assert self.manifest is not None
        can_append = bool(self._file) and self._file == files.signature(path)
        self._file = None  # a dump clears the marks on changed directories, so after a failure all must be written
        body = output(lib.ckpt_table_dump, self._table, can_append)
        if can_append and not body and self._saved == (self.manifest, self.suspects):
            pass  # the file is up to date
        elif can_append and len(body) < self._room:
            segment = self._segment(body)
            with open(path, "ab", opener=files.open_private) as file:
                file.write(b"".join(segment))
            self._room -= sum(map(len, segment))
        else:
            body = output(lib.ckpt_table_dump, self._table, False) if can_append else body
            files.replace(path, *self._segment(body), durable=False)
            self._room = len(body) // 8
        self._file, self._saved = files.signature(path), (self.manifest, {*self.suspects})

    def _segment(self, body: bytes) -> tuple[bytes, bytes]:
        suspects = b"".join(suspect + b"\0" for suspect in self.suspects)
        head = _HEADER.pack(self.manifest, len(suspects), len(body)) + suspects
        return _SEAL.pack(_MAGIC, blake3(head).update(body).digest()) + head, body

    def directories(self) -> list[bytes]:
        return output(lib.ckpt_table_directories, self._table).split(b"\0")[:-1]

    def forget(self, directory: bytes) -> None:
        """Drops a directory and all those below it."""
        lib.ckpt_table_forget(self._table, directory)
        self._file = None  # an appended segment cannot remove a directory
        if not directory:
            self.ahead = None

    def scan(self, directories: Collection[bytes] | None = None) -> list[Listing]:
        """Lists the given directories. With none, lists all that it knows and returns those that may differ."""
        if directories is None and self.ahead is not None:
            listings, self.ahead = self.ahead, None
            return listings
        wanted = ffi.NULL if directories is None else b"".join(each + b"\0" for each in directories)
        count = len(directories or ())
        reports = output(lib.ckpt_scan, self._table, self._root_fd, wanted, count, self.now, threads.COUNT)
        listings = list(_parse(reports))
        if any(listing.error for listing in listings):  # the C core has removed those from the table
            self._file = None
        return listings


def _parse(reports: bytes) -> Iterator[Listing]:
    end = 0
    while end < len(reports):
        ctime, racy, error, path_size, count, names_size, changed = _REPORT.unpack_from(reports, end)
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
            ctime,
            bool(racy),
        )
