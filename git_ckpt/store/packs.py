"""The vault's packs: files to which small blobs are appended, each after its hash and its size.

The database says how long each pack is. Bytes past that are a failed transaction's, and the next writer cuts them off.
Whoever appends to a pack, or replaces it, holds an `flock` on it. So each worktree that is at work has one to itself.
"""

import fcntl
import os
import sqlite3
import struct
from collections.abc import Iterator

from git_ckpt.platform import files
from git_ckpt.store.hashes import hash_of

MAGIC = b"CKP1"
RECORD = struct.Struct("<32sI")
_PACK_SIZE = 64 << 20
_MOST_OPEN = 64
_MOST_TRIED = 32  # of the newest packs, when one is wanted to append to

Bytes = bytes | memoryview


class OpenPack:
    """A pack that we are appending to. `size` is how much it holds already."""

    def __init__(self, name: str, fd: int, size: int = 0, *, is_scratch: bool = False) -> None:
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
        return self.size >= _PACK_SIZE and not self.is_scratch

    def append(self, hash: bytes, data: Bytes) -> int:
        """Returns the offset of the blob's content."""
        offset = self.size + RECORD.size
        self._buffer += (RECORD.pack(hash, len(data)), data)
        self._buffered += RECORD.size + len(data)
        self.size = offset + len(data)
        if self._buffered >= files.CHUNK:
            self._write_buffer()
        return offset

    def read(self, offset: int, size: int) -> bytes:
        self._write_buffer()
        return os.pread(self._fd, size, offset)

    def sync(self) -> None:
        self._write_buffer()
        if self._synced < self.size and not self.is_scratch:
            os.fsync(self._fd)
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

    def read(self, pack: int, offset: int, size: int) -> bytes:
        if pack not in self._reading:
            if pack in self._scratch:
                return self._scratch[pack].read(offset, size)
            if len(self._reading) >= _MOST_OPEN:
                self.close_readers()
            self._reading[pack] = os.open(self.path_of(pack), os.O_RDONLY)
        return os.pread(self._reading[pack], size, offset)

    def close_readers(self) -> None:
        while self._reading:
            os.close(self._reading.popitem()[1])

    def path_of(self, pack: int) -> str:
        row = self._db.execute("SELECT name FROM packs WHERE id = ?", (pack,)).fetchone()
        if row is None:
            raise FileNotFoundError
        return f"{self.directory}/{row[0]}"

    def reopen_any(self) -> OpenPack | None:
        """One of the newest packs that has room, and that nobody else is using."""
        query = "SELECT name FROM (SELECT * FROM packs ORDER BY id DESC LIMIT ?) WHERE size < ?"
        for (name,) in self._db.execute(query, (_MOST_TRIED, _PACK_SIZE)).fetchall():
            if pack := self.try_to_reopen(name):
                return pack
        return None

    def try_to_reopen(self, name: str) -> OpenPack | None:
        """Locks a pack. None if someone else has it, or if it is missing or shorter than recorded."""
        try:
            fd = os.open(f"{self.directory}/{name}", os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            return None
        pack = None
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Until we had the lock, its last writer could still commit.
            row = self._db.execute("SELECT size FROM packs WHERE name = ?", (name,)).fetchone()
            size_on_disk = os.fstat(fd).st_size
            if row and row[0] <= size_on_disk:
                if row[0] < size_on_disk:
                    os.ftruncate(fd, row[0])
                pack = OpenPack(name, fd, row[0])
        except BlockingIOError:
            pass
        finally:
            if pack is None:
                os.close(fd)
        return pack

    def create(self) -> OpenPack:
        name = _new_name()
        os.makedirs(self.directory, 0o700, exist_ok=True)
        fd = os.open(f"{self.directory}/{name}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(fd, fcntl.LOCK_EX)
        return OpenPack(name, fd)

    def create_scratch(self) -> OpenPack:
        with files.nameless_file(near=os.path.dirname(os.path.dirname(self.directory))) as file:
            return OpenPack(_new_name(), os.dup(file.fileno()), is_scratch=True)

    def record(self, pack: OpenPack) -> int:
        """Records the size of a pack, all of which is on disk. Returns its id."""
        if not self._db.execute("UPDATE packs SET size = ? WHERE name = ?", (pack.size, pack.name)).rowcount:
            self._db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (pack.name, pack.size))
        id: int = self._db.execute("SELECT id FROM packs WHERE name = ?", (pack.name,)).fetchone()[0]
        if pack.is_scratch:
            self._scratch[id] = pack
        return id

    def close(self, pack: OpenPack) -> None:
        """Discards whatever has not been recorded."""
        self._scratch = {id: each for id, each in self._scratch.items() if each is not pack}
        pack.close()


def _new_name() -> str:
    """It is random, so that no later database can mistake another's pack for its own."""
    return f"{os.urandom(8).hex()}.pack"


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
