"""The private store of content, addressed by BLAKE3.

Small blobs are appended to packs and large ones get a file each. The database says where each blob is,
so a blob exists once its transaction commits.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.platform import files
from git_ckpt.store.hashes import hash_of, measure, verified
from git_ckpt.store.packs import MAGIC, RECORD, Bytes, Packs, whole_records

LARGE = 4 << 20  # a blob over this size is never held whole


class Vault:
    """Whoever adds blobs holds the repository's lock, and ends with `flush` and `finish`."""

    def __init__(self, directory: str, db: sqlite3.Connection) -> None:
        self._db = db
        self.large_dir = f"{directory}/large"
        self._directory = directory
        self._created: list[str] = []  # files to delete if this transaction is rolled back
        self._has_sealed = False  # this transaction may have written blobs before the pack that is open now
        self._obsolete: set[str] = set()  # files to delete once this transaction has committed
        self.fresh: set[bytes] = set()  # put in this transaction, and perhaps not referred to yet
        self._packs = Packs(f"{directory}/packs", db, self._created.append)

    # Reading

    def size(self) -> int:
        query = "SELECT (SELECT total(size) FROM packs) + (SELECT total(size) FROM blobs WHERE pack = 0)"
        return int(self._db.execute(query).fetchone()[0])

    def sizes(self) -> dict[bytes, int]:
        """The size of every blob, in the order in which they lie on disk."""
        return dict(self._db.execute("SELECT hash, size FROM blobs ORDER BY pack, offset"))

    def files(self) -> dict[str, int]:
        """The path of each file below the vault's directory, with how much of it has been committed."""
        packs = self._db.execute("SELECT 'packs/' || name, size FROM packs")
        large = self._db.execute("SELECT 'large/' || lower(hex(hash)), size FROM blobs WHERE pack = 0")
        return dict(packs) | dict(large)

    def has(self, hash: bytes) -> bool:
        return self._db.execute("SELECT 1 FROM blobs WHERE hash = ?", (hash,)).fetchone() is not None

    def read(self, hash: bytes) -> bytes:
        return b"".join(self.chunks(hash))

    def read_packed(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Reads up to a few hundred blobs at once. Those that are large, missing or damaged are left out."""
        query = f"SELECT hash, pack, offset, size FROM blobs WHERE hash IN ({','.join('?' * len(hashes))})"
        found = {}
        with suppress(FileNotFoundError):
            for hash, pack, offset, size in self._db.execute(query, hashes).fetchall():
                if pack and hash_of(data := self._packs.read(pack, offset, size)) == hash:
                    found[hash] = data
        return found

    def chunks(self, hash: bytes) -> Iterator[bytes]:
        """A blob's content. Damage is raised by the end at the latest, so use nothing before then."""
        try:
            yield from verified(self._find(hash), hash, f"blob {hash.hex()[:12]} in the vault is corrupt")
        except FileNotFoundError:
            raise DamageError(f"blob {hash.hex()[:12]} is missing from the vault") from None

    def verify(self, hash: bytes) -> None:
        """Raises DamageError if a blob is missing or corrupt."""
        for _ in self.chunks(hash):
            pass

    def _find(self, hash: bytes, tried: object = None) -> Iterable[bytes]:
        """A reader takes no lock, so a gc may move the blob between the look-up and the read."""
        row = self._db.execute("SELECT pack, offset, size FROM blobs WHERE hash = ?", (hash,)).fetchone()
        if row in (None, tried):
            raise FileNotFoundError
        try:
            return [self._packs.read(*row)] if row[0] else files.chunks(self.large_path(hash))
        except FileNotFoundError:
            return self._find(hash, row)

    def large_path(self, hash: bytes) -> str:
        return f"{self.large_dir}/{hash.hex()}"

    # Adding and removing

    def put(self, data: bytes) -> bytes:
        """Stores a blob and returns its hash."""
        hash = hash_of(data)
        self.add(hash, data)
        self.fresh.add(hash)
        return hash

    def add(self, hash: bytes, data: Bytes) -> None:
        """Stores a blob whose hash is known, unless it is here already."""
        if not self._packs.is_writing and self.has(hash):
            return
        row = (hash, *self._packs.next_place(), len(data))
        if self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", row).rowcount:
            self._packs.append(hash, data)

    def add_chunks(self, hash: bytes, size: int, chunks: Iterable[bytes]) -> None:
        """Like `add`, for a blob of any size."""
        if size <= LARGE:
            self.add(hash, b"".join(chunks))
            return
        with self.staging() as fd:
            for chunk in chunks:
                files.write_all(fd, chunk)
            self.adopt(fd, hash)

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
        """Makes the file from `staging` a blob."""
        if not self.has(hash):
            os.fsync(fd)
            path = self.large_path(hash)
            os.rename(f"{self.large_dir}/incoming", path)
            files.sync(self.large_dir)
            if path not in self._obsolete:
                self._created.append(path)
            self._obsolete.discard(path)
            self._db.execute("INSERT INTO blobs VALUES (?, 0, 0, ?)", (hash, os.fstat(fd).st_size))

    def remove(self, hashes: Iterable[bytes]) -> None:
        """Forgets blobs. The space of packed ones comes back with `compact`."""
        for hash in hashes:
            if self._db.execute("DELETE FROM blobs WHERE hash = ? AND pack = 0", (hash,)).rowcount:
                self._obsolete.add(self.large_path(hash))
            else:
                self._db.execute("DELETE FROM blobs WHERE hash = ?", (hash,))

    def remove_if_damaged(self, hash: bytes) -> bool:
        if not self.has(hash):
            return False
        try:
            self.verify(hash)
        except DamageError:
            self.remove([hash])
            return True
        return False

    # Transactions

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        """Discards the blobs that are added inside it. The caller rolls the database back before it ends."""
        self._packs.seal()
        self._has_sealed = True
        created_before = len(self._created)
        obsolete_before = self._obsolete.copy()
        fresh_before = self.fresh.copy()
        try:
            yield
        finally:
            self._packs.close()
            for path in self._created[created_before:]:
                files.remove_if_present(path)
            del self._created[created_before:]
            self._obsolete = obsolete_before
            self.fresh = fresh_before

    def flush(self) -> bool:
        """Puts new blobs on disk, which must precede the commit. Says whether there were any."""
        wrote = bool(self._packs.is_writing or self._has_sealed or self._created or self._obsolete)
        self._packs.seal()
        if self._created:
            for directory in {*map(os.path.dirname, self._created), self._directory, os.path.dirname(self._directory)}:
                files.sync(directory)
        return wrote

    def finish(self, committed: bool | None) -> None:
        """Ends a transaction, and deletes the files that it leaves unused. None means that its outcome is unknown."""
        self._packs.close()
        self._has_sealed = False
        unused = []
        if committed is not None:
            unused = list(self._obsolete if committed else self._created)
        for each in (self._created, self._obsolete, self.fresh):
            each.clear()
        for path in unused:
            with suppress(OSError):
                os.unlink(path)

    # Keeping the files and the index in step

    def compact(self, tolerated_waste: float) -> None:
        """Rewrites each pack in which removed blobs take more than the tolerated fraction."""
        self._packs.seal()
        used = dict(self._db.execute(f"SELECT pack, sum(size + {RECORD.size}) FROM blobs GROUP BY pack"))
        wasteful = [
            pack
            for pack, size in self._db.execute("SELECT id, size FROM packs").fetchall()
            if pack not in used or used[pack] < (size - len(MAGIC)) * (1 - tolerated_waste)
        ]
        if any(pack in used for pack in wasteful):
            self._packs.start_new_pack()
        for pack in wasteful:
            if pack in used:
                self._move_blobs_out_of(pack)
            self._obsolete.add(self._packs.path_of(pack))
            self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))

    def _move_blobs_out_of(self, pack: int) -> None:
        query = "SELECT hash, offset, size FROM blobs WHERE pack = ? ORDER BY offset"
        for hash, offset, size in self._db.execute(query, (pack,)).fetchall():
            data = self._packs.read(pack, offset, size)
            self.remove([hash])
            self.add(hash, data)

    def remove_strays(self) -> None:
        """Deletes what killed writers left. Call it under the lock, outside a transaction."""
        sizes = dict(self._db.execute("SELECT name, size FROM packs"))
        large = {hash.hex() for (hash,) in self._db.execute("SELECT hash FROM blobs WHERE pack = 0")}
        for directory, named in ((self._packs.directory, sizes.keys()), (self.large_dir, large)):
            for name in set(files.names_in(directory)).difference(named):
                os.unlink(f"{directory}/{name}")
        for name, size in sizes.items():
            with suppress(FileNotFoundError):
                if os.path.getsize(path := f"{self._packs.directory}/{name}") > size:
                    os.truncate(path, size)

    def reindex(self) -> None:
        """Rebuilds the index from the files, keeping each blob that is whole."""
        self._packs.seal()
        self._db.execute("DELETE FROM blobs")
        self._db.execute("DELETE FROM packs")
        for name in files.names_in(self._packs.directory):
            data = memoryview(files.read_if_present(f"{self._packs.directory}/{name}") or b"")
            version = data[3:4].tobytes()
            if data[:3] == MAGIC[:3] and version.isdigit() and version > MAGIC[3:]:
                raise NewerFormatError(f"vault pack {name}", version.decode())
            pack = self._db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (name, len(data))).lastrowid
            rows = ((hash, pack, offset, size) for hash, offset, size in whole_records(data))
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", rows)
        for name in files.names_in(self.large_dir):
            with suppress(ValueError):  # the name is not a hash
                hash, size = measure(files.chunks(self.large_path(bytes.fromhex(name))))
                if hash.hex() == name:
                    self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?)", (hash, size))
