"""The vault's packs: files to which records are appended, each a blob, a list of parts or a compressed run.

The database says how long each pack is. Bytes past that are a failed transaction's, and the next writer cuts them off.
Whoever appends to a pack, or replaces it, holds an `flock` on it. So each worktree that is at work has one to itself.
"""

import fcntl
import os
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from git_ckpt.errors import DamageError
from git_ckpt.platform import files
from git_ckpt.store import lists, runs
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.network import CLOSED_PACKS

MAGIC = b"CKP2"
OLD_MAGIC = b"CKP1"  # such a pack has only whole blobs, and is never appended to
RECORD = struct.Struct("<32sI")  # the hash of what follows, and its size plus its kind
BLOB, LIST, RUN = 0, 1 << 30, 2 << 30
_SIZE_MASK = (1 << 30) - 1
_PACK_SIZE = 64 << 20
_COMPRESSED_PACK_SIZE = 16 << 20
_RUNS_KEPT = 48  # decompressed, for a reader that comes back to them
_MOST_OPEN = 64
_MOST_TRIED = 32  # of the newest packs, when one is wanted to append to

Bytes = bytes | memoryview


class Place(NamedTuple):
    """A row of the index, less its hash."""

    pack: int
    offset: int
    size: int
    run: int | None
    whole_size: int | None  # None unless it is a list


class OpenPack:
    """A pack that we are appending to. `size` is how much it holds already. A compressed one has a `plain_size`."""

    def __init__(
        self, name: str, fd: int, size: int = 0, plain_size: int | None = None, *, is_scratch: bool = False
    ) -> None:
        self.plain_size = plain_size
        self.name = name
        self.is_scratch = is_scratch  # a preview's: it has no name on disk, and no limit
        self.size = size
        self._fd = fd
        self._synced = size
        self._buffer: list[Bytes] = []
        self._buffered = 0
        if not size:
            self._buffer.append(MAGIC)
            self.size = self._buffered = len(MAGIC)

    @property
    def is_full(self) -> bool:
        return self.size >= _full_size(self.plain_size is not None) and not self.is_scratch

    def append(self, hash: bytes, data: Bytes, kind: int = BLOB) -> int:
        """Returns the offset of the data."""
        offset = self.size + RECORD.size
        self._buffer += (RECORD.pack(hash, len(data) + kind), data)
        self._buffered += RECORD.size + len(data)
        self.size = offset + len(data)
        if self._buffered >= files.CHUNK:
            self._write_buffer()
        return offset

    def append_run(self, run: runs.Run) -> int:
        """Returns the offset of its record."""
        assert self.plain_size is not None
        self.plain_size += sum(RECORD.size + size for _, _, size in run.members)
        return self.append(hash_of(run.compressed), run.compressed, RUN) - RECORD.size

    def read(self, offset: int, size: int) -> bytes:
        self._write_buffer()
        return os.pread(self._fd, size, offset)

    def sync(self) -> None:
        self._write_buffer()
        if self._synced < self.size and not self.is_scratch:
            files.flush(self._fd)
            self._synced = self.size

    def close(self) -> None:
        os.close(self._fd)

    def _write_buffer(self) -> None:
        if self._buffer:
            files.write_all(self._fd, b"".join(self._buffer))
            self._buffer = []
            self._buffered = 0


class Packs:
    """Reads any pack, and opens one to append to. Only `record` writes to the database."""

    def __init__(self, directory: str, db: sqlite3.Connection) -> None:
        self.directory = directory
        self._db = db
        self._reading: dict[int, int] = {}  # descriptors, by pack id
        self._scratch: dict[int, OpenPack] = {}  # by pack id
        self._decompressed = lru_cache(maxsize=_RUNS_KEPT)(self._decompress)

    def read(self, place: Place) -> bytes:
        """A blob or a list, unchecked. Raises FileNotFoundError if its pack is gone."""
        pack, offset, size, run, _ = place
        return self._read(pack, offset, size) if run is None else self._decompressed(pack, run)[offset : offset + size]

    def read_run(self, pack: int, run: int) -> bytes:
        """Its compressed data."""
        header = self._read(pack, run, RECORD.size).ljust(RECORD.size)
        return self._read(pack, run + RECORD.size, RECORD.unpack(header)[1] & _SIZE_MASK)

    def _decompress(self, pack: int, run: int) -> bytes:
        return runs.decompress(self.read_run(pack, run))

    def is_old(self, pack: int) -> bool:
        return self._read(pack, 0, len(OLD_MAGIC)) == OLD_MAGIC

    def _read(self, pack: int, offset: int, size: int) -> bytes:
        if pack not in self._reading:
            if pack in self._scratch:
                return self._scratch[pack].read(offset, size)
            if len(self._reading) >= _MOST_OPEN:
                self.close_readers()
            self._reading[pack] = os.open(self.path_of(pack), os.O_RDONLY)
        return os.pread(self._reading[pack], size, offset)

    def close_readers(self) -> None:
        self._decompressed.cache_clear()
        while self._reading:
            os.close(self._reading.popitem()[1])

    def path_of(self, pack: int) -> str:
        row = self._db.execute("SELECT name FROM packs WHERE id = ?", (pack,)).fetchone()
        if row is None:
            raise FileNotFoundError
        return f"{self.directory}/{row[0]}"

    def reopen_any(self, *, compressed: bool = False, avoiding: Collection[int] = ()) -> OpenPack | None:
        """One of the newest packs that has room, and that nobody else is using."""
        newest = "SELECT * FROM packs WHERE (plain_size NOT NULL) = ? ORDER BY id DESC LIMIT ?"
        closed = f"SELECT CAST(value AS INTEGER) FROM facts WHERE workspace = '' AND key = '{CLOSED_PACKS}'"
        query = f"SELECT id, name FROM ({newest}) WHERE size < ? AND id > coalesce(({closed}), 0)"
        for id, name in self._db.execute(query, (compressed, _MOST_TRIED, _full_size(compressed))).fetchall():
            if id not in avoiding and (pack := self.try_to_reopen(name)):
                if pack.read(0, len(MAGIC)) == MAGIC:
                    return pack
                pack.close()
        return None

    def try_to_reopen(self, name: str) -> OpenPack | None:
        """Locks a pack. None if someone else has it, or if it is missing or shorter than recorded."""
        try:
            fd = files.open_private(f"{self.directory}/{name}", os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            return None
        pack = None
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Until we had the lock, its last writer could still commit.
            row = self._db.execute("SELECT size, plain_size FROM packs WHERE name = ?", (name,)).fetchone()
            size_on_disk = os.fstat(fd).st_size
            if row and row[0] <= size_on_disk:
                if row[0] < size_on_disk:
                    os.ftruncate(fd, row[0])
                pack = OpenPack(name, fd, *row)
        except BlockingIOError:
            pass
        finally:
            if pack is None:
                os.close(fd)
        return pack

    def create(self, *, compressed: bool = False) -> OpenPack:
        name = _new_name()
        os.makedirs(self.directory, 0o700, exist_ok=True)
        fd = os.open(f"{self.directory}/{name}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(fd, fcntl.LOCK_EX)
        return OpenPack(name, fd, plain_size=0 if compressed else None)

    def create_scratch(self) -> OpenPack:
        with files.nameless_file(near=os.path.dirname(os.path.dirname(self.directory))) as file:
            return OpenPack(_new_name(), os.dup(file.fileno()), is_scratch=True)

    def record(self, pack: OpenPack) -> int:
        """Records the size of a pack, all of which is on disk. Returns its id."""
        row = (pack.size, pack.plain_size, pack.name)
        if not self._db.execute("UPDATE packs SET size = ?, plain_size = ? WHERE name = ?", row).rowcount:
            self._db.execute("INSERT INTO packs (size, plain_size, name) VALUES (?, ?, ?)", row)
        id: int = self._db.execute("SELECT id FROM packs WHERE name = ?", (pack.name,)).fetchone()[0]
        if pack.is_scratch:
            self._scratch[id] = pack
        return id

    def close(self, pack: OpenPack) -> None:
        """Discards whatever has not been recorded."""
        self._scratch = {id: each for id, each in self._scratch.items() if each is not pack}
        pack.close()


def _full_size(compressed: bool) -> int:
    return _COMPRESSED_PACK_SIZE if compressed else _PACK_SIZE


def _new_name() -> str:
    """It is random, so that no later database can mistake another's pack for its own."""
    return f"{os.urandom(8).hex()}.pack"


def whole_blobs(id: int, pack: memoryview) -> Iterator[tuple[bytes, Place]]:
    """The name and place of each undamaged blob and list in a pack."""
    for kind, hash, start, data in _whole_records(pack):
        with suppress(DamageError):
            if kind == BLOB:
                yield hash, Place(id, start, len(data), None, None)
            elif kind == LIST:
                yield _as_list(data, Place(id, start, len(data), None, None))
            elif kind == RUN:
                plain = runs.decompress(data)
                for offset, size, is_list in runs.contents(plain):
                    member, place = plain[offset : offset + size], Place(id, offset, size, start - RECORD.size, None)
                    yield _as_list(member, place) if is_list else (hash_of(member), place)


def is_intact(pack: memoryview) -> bool:
    """Whether every byte belongs to an undamaged record."""
    return len(MAGIC) + sum(RECORD.size + len(data) for *_, data in _whole_records(pack)) == len(pack)


def _as_list(data: Bytes, place: Place) -> tuple[bytes, Place]:
    name = lists.name_in(data)
    return name, place._replace(whole_size=lists.size_of(lists.decode(name, bytes(data))))


def _whole_records(pack: memoryview) -> Iterator[tuple[int, bytes, int, memoryview]]:
    """Each record's kind, hash, offset and data. After damage, it hunts for the next one."""
    at = len(MAGIC)
    while at + RECORD.size <= len(pack):
        hash, size_and_kind = RECORD.unpack_from(pack, at)
        start = at + RECORD.size
        end = start + (size_and_kind & _SIZE_MASK)
        # No real hash has many zeros. Without that test we would hash megabytes at each byte of a binary file.
        if end <= len(pack) and hash.count(0) < 8 and hash_of(pack[start:end]) == hash:
            yield size_and_kind & ~_SIZE_MASK, hash, start, pack[start:end]
            at = end
        else:
            at += 1
