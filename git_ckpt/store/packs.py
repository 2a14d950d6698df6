"""The vault's packs: files to which small blobs are appended, each after its hash and its size.

The database says how long each pack is. Bytes past that are a failed transaction's, and the next writer cuts them off.
"""

import os
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

from git_ckpt.platform import files
from git_ckpt.store.hashes import hash_of

MAGIC = b"CKP1"
RECORD = struct.Struct("<32sI")
_PACK_SIZE = 64 << 20
_MOST_OPEN = 64

Bytes = bytes | memoryview


class Packs:
    """Reads any pack, and appends to one at a time. `on_create` is called with the path of each new file."""

    def __init__(self, directory: str, db: sqlite3.Connection, on_create: Callable[[str], None]) -> None:
        self.directory = directory
        self._db = db
        self._on_create = on_create
        self._writing: tuple[int, int] | None = None  # a pack's id and descriptor
        self._size = 0  # of the pack being written, with the buffer
        self._buffer: list[Bytes] = []
        self._buffered = 0
        self._reading: dict[int, int] = {}  # descriptors, by pack id

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    def read(self, pack: int, offset: int, size: int) -> bytes:
        if self._buffer:
            self._write_buffer()
        if pack not in self._reading:
            if len(self._reading) >= _MOST_OPEN:
                self._close_readers()
            self._reading[pack] = os.open(self.path_of(pack), os.O_RDONLY)
        return os.pread(self._reading[pack], size, offset)

    def path_of(self, pack: int) -> str:
        row = self._db.execute("SELECT name FROM packs WHERE id = ?", (pack,)).fetchone()
        if row is None:
            raise FileNotFoundError
        return f"{self.directory}/{row[0]}"

    def next_place(self) -> tuple[int, int]:
        """The pack and the offset that `append` will give a blob."""
        if self._writing is None or self._size >= _PACK_SIZE:
            self.seal()
            self._writing = self._reopen_newest() or self._create()
        return self._writing[0], self._size + RECORD.size

    def append(self, hash: bytes, data: Bytes) -> None:
        self._buffer += (RECORD.pack(hash, len(data)), data)
        self._buffered += RECORD.size + len(data)
        self._size += RECORD.size + len(data)
        if self._buffered >= files.CHUNK:
            self._write_buffer()

    def start_new_pack(self) -> None:
        self.seal()
        self._writing = self._create()

    def _reopen_newest(self) -> tuple[int, int] | None:
        """The id and a descriptor of the newest pack, unless it is full, missing or shorter than recorded."""
        newest = self._db.execute("SELECT id, name, size FROM packs ORDER BY id DESC LIMIT 1").fetchone()
        if newest is None:
            return None
        pack, name, size = newest
        path = f"{self.directory}/{name}"
        with suppress(FileNotFoundError):
            size_on_disk = os.stat(path).st_size
            if size >= _PACK_SIZE or size_on_disk < size:
                return None
            if size_on_disk > size:
                os.truncate(path, size)
            self._size = size
            return pack, os.open(path, os.O_WRONLY | os.O_APPEND)
        return None

    def _create(self) -> tuple[int, int]:
        # A random name, so that no later database can mistake another's pack for its own.
        name = f"{os.urandom(8).hex()}.pack"
        os.makedirs(self.directory, 0o700, exist_ok=True)
        pack = self._db.execute("INSERT INTO packs (name, size) VALUES (?, 0)", (name,)).lastrowid
        assert pack is not None
        fd = os.open(f"{self.directory}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._on_create(f"{self.directory}/{name}")
        self._buffer = [MAGIC]
        self._buffered = self._size = len(MAGIC)
        return pack, fd

    def _write_buffer(self) -> None:
        if self._buffer and self._writing:
            files.write_all(self._writing[1], b"".join(self._buffer))
            self._buffer = []
            self._buffered = 0

    def seal(self) -> None:
        """Puts what was appended on disk, and records the pack's new size."""
        if self._writing:
            self._write_buffer()
            pack, fd = self._writing
            os.fsync(fd)
            self._db.execute("UPDATE packs SET size = ? WHERE id = ?", (self._size, pack))
            self._writing = None
            os.close(fd)

    def close(self) -> None:
        """Discards whatever has not been sealed."""
        if self._writing:
            os.close(self._writing[1])
        self._writing = None
        self._buffer = []
        self._buffered = 0
        self._close_readers()

    def _close_readers(self) -> None:
        while self._reading:
            os.close(self._reading.popitem()[1])


def whole_records(pack: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Each undamaged blob of a pack, with its offset and size. After damage, it hunts for the next one."""
    at = len(MAGIC)
    while at + RECORD.size <= len(pack):
        hash, size = RECORD.unpack_from(pack, at)
        start = at + RECORD.size
        # No real hash has many zeros. Without that test we would hash megabytes at each byte of a binary file.
        if start + size <= len(pack) and hash.count(0) < 8 and hash_of(pack[start : start + size]) == hash:
            yield hash, start, size
            at = start + size
        else:
            at += 1
