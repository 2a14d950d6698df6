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
        self.db = db
        self.large_dir = f"{directory}/large"
        self._directory = directory
        self._created: list[str] = []
        self._has_sealed = False  # this transaction may have written blobs before the pack that is open now
        self.obsolete: set[str] = set()  # files to delete once this transaction has committed
        self.fresh: set[bytes] = set()  # put in this transaction, and perhaps not referred to yet
        self.packs = Packs(f"{directory}/packs", db, self._created.append)

    def size(self) -> int:
        query = "SELECT (SELECT total(size) FROM packs) + (SELECT total(size) FROM blobs WHERE pack = 0)"
        return int(self.db.execute(query).fetchone()[0])

    def sizes(self) -> dict[bytes, int]:
        """The size of every blob, in the order in which they lie on disk."""
        return dict(self.db.execute("SELECT hash, size FROM blobs ORDER BY pack, offset"))

    def has(self, hash: bytes) -> bool:
        return self.db.execute("SELECT 1 FROM blobs WHERE hash = ?", (hash,)).fetchone() is not None

    def read(self, hash: bytes) -> bytes:
        return b"".join(self.chunks(hash))

    def read_packed(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of some hundred blobs that are in packs, and whole."""
        query = f"SELECT hash, pack, offset, size FROM blobs WHERE hash IN ({','.join('?' * len(hashes))})"
        found = {}
        with suppress(FileNotFoundError):
            for hash, pack, offset, size in self.db.execute(query, hashes).fetchall():
                if pack and hash_of(data := self.packs.read(pack, offset, size)) == hash:
                    found[hash] = data
        return found

    def chunks(self, hash: bytes) -> Iterator[bytes]:
        """A blob's content. Damage is raised by the end at the latest, so use nothing before then."""
        try:
            yield from verified(self._find(hash), hash, f"blob {hash.hex()[:12]} in the vault is corrupt")
        except FileNotFoundError:
            raise DamageError(f"blob {hash.hex()[:12]} is missing from the vault") from None

    def _find(self, hash: bytes, tried: object = None) -> Iterable[bytes]:
        """A reader takes no lock, so a gc may move the blob between the look-up and the read."""
        row = self.db.execute("SELECT pack, offset, size FROM blobs WHERE hash = ?", (hash,)).fetchone()
        if row in (None, tried):
            raise FileNotFoundError
        try:
            return [self.packs.read(*row)] if row[0] else files.chunks(self.large_path(hash))
        except FileNotFoundError:
            return self._find(hash, row)

    def large_path(self, hash: bytes) -> str:
        return f"{self.large_dir}/{hash.hex()}"

    def put(self, data: bytes) -> bytes:
        """Stores a blob and returns its hash."""
        hash = hash_of(data)
        self.add(hash, data)
        self.fresh.add(hash)
        return hash

    def add(self, hash: bytes, data: Bytes) -> None:
        """Stores a blob whose hash is known, unless it is here already."""
        if not self.packs.is_writing and self.has(hash):
            return
        row = (hash, *self.packs.next_place(), len(data))
        if self.db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", row).rowcount:
            self.packs.append(hash, data)

    def add_chunks(self, hash: bytes, size: int, chunks: Iterable[bytes]) -> None:
        """The same for a blob of any size."""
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
        if not self.has(hash):
            os.fsync(fd)
            path = self.large_path(hash)
            os.rename(f"{self.large_dir}/incoming", path)
            files.sync(self.large_dir)
            if path not in self.obsolete:
                self._created.append(path)
            self.obsolete.discard(path)
            self.db.execute("INSERT INTO blobs VALUES (?, 0, 0, ?)", (hash, os.fstat(fd).st_size))

    def remove(self, hashes: Iterable[bytes]) -> None:
        """Forgets blobs. The space of packed ones comes back with `repack.compact`."""
        for hash in hashes:
            if self.db.execute("DELETE FROM blobs WHERE hash = ? AND pack = 0", (hash,)).rowcount:
                self.obsolete.add(self.large_path(hash))
            else:
                self.db.execute("DELETE FROM blobs WHERE hash = ?", (hash,))

    def remove_if_damaged(self, hash: bytes) -> bool:
        try:
            for _ in self.chunks(hash) if self.has(hash) else ():
                pass
        except DamageError:
            self.remove([hash])
            return True
        return False

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        """Discards the blobs that are added inside it. The caller rolls the database back before it ends."""
        self.packs.seal()
        created, obsolete, fresh = len(self._created), {*self.obsolete}, {*self.fresh}
        try:
            yield
        finally:
            self.packs.close()
            for path in self._created[created:]:
                files.remove_if_present(path)
            del self._created[created:]
            self.obsolete, self.fresh, self._has_sealed = obsolete, fresh, True

    def flush(self) -> bool:
        """Puts new blobs on disk, which must precede the commit. Says whether there were any."""
        wrote = bool(self.packs.is_writing or self._has_sealed or self._created or self.obsolete)
        self.packs.seal()
        if self._created:
            for directory in {*map(os.path.dirname, self._created), self._directory, os.path.dirname(self._directory)}:
                files.sync(directory)
        return wrote

    def finish(self, committed: bool | None) -> None:
        """Ends a transaction, and deletes the files that it leaves unused. None: its outcome is unknown."""
        self.packs.close()
        self._has_sealed = False
        unused = [] if committed is None else [*(self.obsolete if committed else self._created)]
        for each in (self._created, self.obsolete, self.fresh):
            each.clear()
        for path in unused:
            with suppress(OSError):
                os.unlink(path)


# Squares the vault's files with its index: gives back wasted space, or makes the index anew.


def compact(vault: Vault, tolerated_waste: float) -> None:
    """Moves the blobs of wasteful packs into new ones."""
    db, packs = vault.db, vault.packs
    packs.seal()
    used = dict(db.execute(f"SELECT pack, sum(size + {RECORD.size}) FROM blobs GROUP BY pack"))
    wasteful = [
        pack
        for pack, size in db.execute("SELECT id, size FROM packs").fetchall()
        if pack not in used or used[pack] < (size - len(MAGIC)) * (1 - tolerated_waste)
    ]
    if any(pack in used for pack in wasteful):
        packs.begin_another()
    for pack in wasteful:
        query = "SELECT hash, offset, size FROM blobs WHERE pack = ? ORDER BY offset"
        for hash, offset, size in db.execute(query, (pack,)).fetchall() if pack in used else ():
            data = packs.read(pack, offset, size)
            vault.remove([hash])
            vault.add(hash, data)
        vault.obsolete.add(packs.path_of(pack))
        db.execute("DELETE FROM packs WHERE id = ?", (pack,))


def remove_strays(vault: Vault) -> None:
    """Deletes what killed writers left. Call it under the lock, outside a transaction."""
    sizes = dict(vault.db.execute("SELECT name, size FROM packs"))
    large = {hash.hex() for (hash,) in vault.db.execute("SELECT hash FROM blobs WHERE pack = 0")}
    for directory, named in ((vault.packs.directory, sizes.keys()), (vault.large_dir, large)):
        for name in set(files.names_in(directory)).difference(named):
            os.unlink(f"{directory}/{name}")
    for name, size in sizes.items():
        with suppress(FileNotFoundError):
            if os.path.getsize(path := f"{vault.packs.directory}/{name}") > size:
                os.truncate(path, size)


def reindex(vault: Vault) -> None:
    """Rebuilds the index from the files, keeping each blob that is whole."""
    db = vault.db
    vault.packs.seal()
    db.execute("DELETE FROM blobs")
    db.execute("DELETE FROM packs")
    for name in files.names_in(vault.packs.directory):
        data = memoryview(files.read_if_present(f"{vault.packs.directory}/{name}") or b"")
        if data[:3] == MAGIC[:3] and data[3:4].tobytes().isdigit() and data[3] > MAGIC[3]:
            raise NewerFormatError(f"vault pack {name}", chr(data[3]))
        pack = db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (name, len(data))).lastrowid
        rows = ((hash, pack, offset, size) for hash, offset, size in whole_records(data))
        db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", rows)
    for name in files.names_in(vault.large_dir):
        with suppress(ValueError):  # it is no hash
            hash, size = measure(files.chunks(vault.large_path(bytes.fromhex(name))))
            if hash.hex() == name:
                db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?)", (hash, size))
