"""The private store of content, addressed by BLAKE3.

Small blobs are appended to packs and large ones get a file each. The database says where each blob is
and how long each pack is, so a blob exists once its transaction commits. Bytes past a pack's recorded
length are a failed transaction's, and the next writer cuts them off.
"""

import os
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from blake3 import blake3

from git_ckpt import files
from git_ckpt.errors import DamageError, NewerFormatError

LARGE = 4 << 20  # a blob over this size is never held whole
CHUNK = 1 << 20
_MAGIC = b"CKP1"
_RECORD = struct.Struct("<32sI")
_PACK_SIZE = 64 << 20

Bytes = bytes | memoryview


def hash_of(data: Bytes) -> bytes:
    return blake3(data).digest()


class Vault:
    """Whoever adds blobs holds the repository's lock, and ends with `flush` and `finish`."""

    def __init__(self, directory: str, db: sqlite3.Connection) -> None:
        self.packs_dir = f"{directory}/packs"
        self.large_dir = f"{directory}/large"
        self._db = db
        self._pack: tuple[int, int] | None = None  # the id and descriptor of the pack being written
        self._pack_size = 0
        self._buffer: list[Bytes] = []
        self._buffered = 0
        self._created: list[str] = []
        self._obsolete: set[str] = set()  # files to delete once this transaction has committed
        self._reading: dict[int, int] = {}
        self.fresh: set[bytes] = set()  # put in this transaction, and perhaps not referred to yet

    def size(self) -> int:
        query = "SELECT (SELECT total(size) FROM packs) + (SELECT total(size) FROM blobs WHERE pack = 0)"
        return int(self._db.execute(query).fetchone()[0])

    def has(self, hash: bytes) -> bool:
        return self._db.execute("SELECT 1 FROM blobs WHERE hash = ?", (hash,)).fetchone() is not None

    def read(self, hash: bytes) -> bytes:
        return b"".join(self.chunks(hash))

    def locate(self, hashes: Sequence[bytes]) -> dict[bytes, tuple[int, int, int]]:
        """The pack, offset and size of those of some hundred blobs that are here."""
        query = f"SELECT hash, pack, offset, size FROM blobs WHERE hash IN ({','.join('?' * len(hashes))})"
        return {row[0]: row[1:] for row in self._db.execute(query, hashes)}

    def read_packed(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of some hundred blobs that are in packs, and whole."""
        found = {}
        with suppress(FileNotFoundError):
            for hash, (pack, offset, size) in self.locate(hashes).items():
                if pack and blake3(data := os.pread(self._open_pack(pack), size, offset)).digest() == hash:
                    found[hash] = data
        return found

    def chunks(self, hash: bytes) -> Iterator[bytes]:
        """A blob's content. Damage is raised by the end at the latest, so use nothing before then."""
        hasher = blake3()
        try:
            for chunk in self._find(hash):
                hasher.update(chunk)
                yield chunk
        except FileNotFoundError:
            raise DamageError(f"blob {hash.hex()[:12]} is missing from the vault") from None
        if hasher.digest() != hash:
            raise DamageError(f"blob {hash.hex()[:12]} in the vault is corrupt")

    def _find(self, hash: bytes, tried: object = None) -> Iterable[bytes]:
        """A reader takes no lock, so a gc may move the blob between the look-up and the read."""
        row = self._db.execute("SELECT pack, offset, size FROM blobs WHERE hash = ?", (hash,)).fetchone()
        if row in (None, tried):
            raise FileNotFoundError
        pack, offset, size = row
        try:
            return [os.pread(self._open_pack(pack), size, offset)] if pack else self._large(hash)
        except FileNotFoundError:
            return self._find(hash, row)

    def _large(self, hash: bytes) -> Iterator[bytes]:
        with open(self.large_path(hash), "rb", buffering=0) as file:
            while chunk := file.read(CHUNK):
                yield chunk

    def large_path(self, hash: bytes) -> str:
        return f"{self.large_dir}/{hash.hex()}"

    def _open_pack(self, pack: int) -> int:
        self._write_buffer()
        if pack not in self._reading:
            if len(self._reading) >= 64:
                self._close_readers()
            row = self._db.execute("SELECT name FROM packs WHERE id = ?", (pack,)).fetchone()
            if row is None:
                raise FileNotFoundError
            self._reading[pack] = os.open(f"{self.packs_dir}/{row[0]}", os.O_RDONLY)
        return self._reading[pack]

    def put(self, data: bytes) -> bytes:
        """Stores a blob and returns its hash."""
        hash = hash_of(data)
        self.add(hash, data)
        self.fresh.add(hash)
        return hash

    def add(self, hash: bytes, data: Bytes) -> None:
        """Stores a blob whose hash is known, unless it is here already."""
        if self._pack is None and self.has(hash):
            return
        if self._pack is None or self._pack_size >= _PACK_SIZE:
            self._pack = self._next_pack()
        row = (hash, self._pack[0], self._pack_size + _RECORD.size, len(data))
        if self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", row).rowcount:
            self._buffer += (_RECORD.pack(hash, len(data)), data)
            self._buffered += _RECORD.size + len(data)
            self._pack_size += _RECORD.size + len(data)
            if self._buffered >= CHUNK:
                self._write_buffer()

    @contextmanager
    def staging(self) -> Iterator[int]:
        """A descriptor to write one large blob to. `adopt` it before leaving, or it is discarded."""
        os.makedirs(self.large_dir, 0o700, exist_ok=True)
        fd = os.open(f"{self.large_dir}/incoming", os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            yield fd
        finally:
            os.close(fd)
            files.remove_if_present(f"{self.large_dir}/incoming")

    def adopt(self, fd: int, hash: bytes) -> None:
        if not self.has(hash):
            os.fsync(fd)
            path = self.large_path(hash)
            os.rename(f"{self.large_dir}/incoming", path)
            files.sync(self.large_dir)
            if path not in self._obsolete:
                self._created.append(path)
            self._obsolete.discard(path)
            self._db.execute("INSERT INTO blobs VALUES (?, 0, 0, ?)", (hash, os.fstat(fd).st_size))

    def _next_pack(self, *, fresh: bool = False) -> tuple[int, int]:
        self._close_pack()
        newest = self._db.execute("SELECT id, name, size FROM packs ORDER BY id DESC LIMIT 1").fetchone()
        if newest and newest[2] < _PACK_SIZE and not fresh:
            with suppress(FileNotFoundError):
                path = f"{self.packs_dir}/{newest[1]}"
                if (length := os.stat(path).st_size) >= newest[2]:
                    if length > newest[2]:
                        os.truncate(path, newest[2])
                    self._pack_size = newest[2]
                    return newest[0], os.open(path, os.O_WRONLY | os.O_APPEND)

        # A random name, so that no later database can mistake another's pack for its own.
        name = f"{os.urandom(8).hex()}.pack"
        os.makedirs(self.packs_dir, 0o700, exist_ok=True)
        pack = self._db.execute("INSERT INTO packs (name, size) VALUES (?, 0)", (name,)).lastrowid
        assert pack is not None
        fd = os.open(f"{self.packs_dir}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._created.append(f"{self.packs_dir}/{name}")
        self._buffer, self._buffered, self._pack_size = [_MAGIC], len(_MAGIC), len(_MAGIC)
        return pack, fd

    def _write_buffer(self) -> None:
        if self._buffer and self._pack:
            files.write_all(self._pack[1], b"".join(self._buffer))
            self._buffer, self._buffered = [], 0

    def _close_pack(self) -> None:
        if self._pack:
            self._write_buffer()
            pack, fd = self._pack
            os.fsync(fd)
            self._db.execute("UPDATE packs SET size = ? WHERE id = ?", (self._pack_size, pack))
            self._pack = None
            os.close(fd)

    def flush(self) -> bool:
        """Puts new blobs on disk, which must precede the commit. Says whether there were any."""
        wrote = bool(self._pack or self._created or self._obsolete)
        self._close_pack()
        if self._created:
            vault = os.path.dirname(self.packs_dir)
            for directory in {*map(os.path.dirname, self._created), vault, os.path.dirname(vault)}:
                files.sync(directory)
        return wrote

    def finish(self, committed: bool | None) -> None:
        """Ends a transaction, and deletes the files that it leaves unused. None: its outcome is unknown."""
        if self._pack:
            os.close(self._pack[1])
        unused = () if committed is None else self._obsolete if committed else self._created
        self._pack, self._buffer, self._buffered = None, [], 0
        self._created, self._obsolete, self.fresh = [], set(), set()
        self._close_readers()
        for path in unused:
            with suppress(OSError):
                os.unlink(path)

    def _close_readers(self) -> None:
        while self._reading:
            os.close(self._reading.popitem()[1])

    def sizes(self) -> dict[bytes, int]:
        return dict(self._db.execute("SELECT hash, size FROM blobs"))

    def remove(self, hashes: Iterable[bytes]) -> None:
        """Forgets blobs. The space of packed ones comes back with `compact`."""
        for hash in hashes:
            if self._db.execute("DELETE FROM blobs WHERE hash = ? AND pack = 0", (hash,)).rowcount:
                self._obsolete.add(self.large_path(hash))
            else:
                self._db.execute("DELETE FROM blobs WHERE hash = ?", (hash,))

    def remove_if_damaged(self, hash: bytes) -> bool:
        try:
            for _ in self.chunks(hash) if self.has(hash) else ():
                pass
        except DamageError:
            self.remove([hash])
            return True
        return False

    def compact(self, tolerated_waste: float) -> None:
        """Moves the blobs of wasteful packs into new ones."""
        self._close_pack()
        used = dict(self._db.execute(f"SELECT pack, sum(size + {_RECORD.size}) FROM blobs GROUP BY pack"))
        wasteful = [
            pack
            for pack, size in self._db.execute("SELECT id, size FROM packs").fetchall()
            if pack not in used or used[pack] < (size - len(_MAGIC)) * (1 - tolerated_waste)
        ]
        if any(pack in used for pack in wasteful):
            self._pack = self._next_pack(fresh=True)
        for pack in wasteful:
            query = "SELECT hash, offset, size FROM blobs WHERE pack = ? ORDER BY offset"
            for hash, offset, size in self._db.execute(query, (pack,)).fetchall() if pack in used else ():
                data = os.pread(self._open_pack(pack), size, offset)
                self.remove([hash])
                self.add(hash, data)
            (name,) = self._db.execute("SELECT name FROM packs WHERE id = ?", (pack,)).fetchone()
            self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))
            self._obsolete.add(f"{self.packs_dir}/{name}")

    def remove_strays(self) -> None:
        """Deletes what killed writers left. Call it under the lock, outside a transaction."""
        named = {name for (name,) in self._db.execute("SELECT name FROM packs")}
        named.update(hash.hex() for (hash,) in self._db.execute("SELECT hash FROM blobs WHERE pack = 0"))
        for directory in (self.packs_dir, self.large_dir):
            for name in set(_names(directory)) - named:
                os.unlink(f"{directory}/{name}")
        for name, size in self._db.execute("SELECT name, size FROM packs").fetchall():
            with suppress(FileNotFoundError):
                if os.path.getsize(path := f"{self.packs_dir}/{name}") > size:
                    os.truncate(path, size)

    def reindex(self) -> None:
        """Rebuilds the index from the files, keeping each blob that is whole."""
        self._close_pack()
        self._db.execute("DELETE FROM blobs")
        self._db.execute("DELETE FROM packs")
        for name in _names(self.packs_dir):
            data = memoryview(files.read_if_present(f"{self.packs_dir}/{name}") or b"")
            if data[:3] == _MAGIC[:3] and data[3:4].tobytes().isdigit() and data[3] > _MAGIC[3]:
                raise NewerFormatError(f"vault pack {name}", chr(data[3]))
            pack = self._db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (name, len(data))).lastrowid
            rows = ((hash, pack, offset, size) for hash, offset, size in _whole_records(data))
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", rows)
        for name in _names(self.large_dir):
            hasher = blake3()
            with suppress(ValueError):
                for chunk in self._large(bytes.fromhex(name)):
                    hasher.update(chunk)
            if hasher.hexdigest() == name:
                row = (hasher.digest(), os.path.getsize(f"{self.large_dir}/{name}"))
                self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?)", row)


def _names(directory: str) -> list[str]:
    return sorted(os.listdir(directory)) if os.path.isdir(directory) else []


def _whole_records(pack: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Each undamaged blob of a pack, with its offset and size. After damage, it hunts for the next one."""
    at = len(_MAGIC)
    while at + _RECORD.size <= len(pack):
        hash, size = _RECORD.unpack_from(pack, at)
        start = at + _RECORD.size
        # A hash is not mostly zeros. Saying so spares hashing megabytes at each byte of a binary file.
        if start + size <= len(pack) and hash.count(0) < 8 and hash_of(pack[start : start + size]) == hash:
            yield hash, start, size
            at = start + size
        else:
            at += 1
