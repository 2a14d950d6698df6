"""The private store of content, addressed by BLAKE3.

Small blobs are appended to packs and large ones get a file each. The database says where each blob is,
so a blob exists once its transaction commits.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.platform import files
from git_ckpt.store.database import ROWS_AT_ONCE, Database
from git_ckpt.store.hashes import hash_of, measure, verified
from git_ckpt.store.packs import MAGIC, RECORD, Bytes, OpenPack, Packs, whole_records

LARGE = 4 << 20  # a blob over this size is never held whole


class Vault:
    """Blobs are added inside one of the store's transactions, which calls `prepare`, `flush` and `finish`.

    Adding one only appends it to a pack. Its row is written later, so that storing takes no lock that others need.
    `committing_at_once` is the store's: it commits what is written inside it, ahead of the transaction around it.
    """

    def __init__(
        self, directory: str, db: Database, committing_at_once: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._db = db
        self.large_dir = f"{directory}/large"
        self._directory = directory
        self._committing_at_once = committing_at_once
        self._packs = Packs(f"{directory}/packs", db)
        self._pack: OpenPack | None = None  # the one that is being appended to
        self._unindexed: dict[bytes, tuple[int, int]] = {}  # the offset and size of its blobs that have no row yet
        self._held: list[OpenPack] = []  # all that stay locked until this transaction ends
        self._is_preview = False
        self._has_added = False
        self._has_new_names = False  # of files, which are not on disk until their directories are
        self._created: list[str] = []  # files to delete if this transaction is rolled back
        self._obsolete: set[str] = set()  # files to delete once this transaction has committed
        self.fresh: set[bytes] = set()  # put in this transaction, and perhaps not referred to yet

    # Reading

    def size(self) -> int:
        query = "SELECT (SELECT total(size) FROM packs) + (SELECT total(size) FROM blobs WHERE pack = 0)"
        return int(self._db.execute(query).fetchone()[0]) + sum(size for _, size in self._unindexed.values())

    def sizes(self) -> dict[bytes, int]:
        """The size of every blob, in the order in which they lie on disk."""
        indexed = dict(self._db.execute("SELECT hash, size FROM blobs ORDER BY pack, offset"))
        return indexed | {hash: size for hash, (_, size) in self._unindexed.items()}

    def files(self) -> dict[str, int]:
        """The path of each file below the vault's directory, with how much of it has been committed."""
        packs = self._db.execute("SELECT 'packs/' || name, size FROM packs")
        large = self._db.execute("SELECT 'large/' || lower(hex(hash)), size FROM blobs WHERE pack = 0")
        return dict(packs) | dict(large)

    def has(self, hash: bytes) -> bool:
        query = "SELECT 1 FROM blobs WHERE hash = ?"
        return hash in self._unindexed or self._db.execute(query, (hash,)).fetchone() is not None

    def read(self, hash: bytes) -> bytes:
        return b"".join(self.chunks(hash))

    def read_packed(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Reads up to a few hundred blobs at once. Those that are large, missing or damaged are left out."""
        query = f"SELECT hash, pack, offset, size FROM blobs WHERE hash IN ({','.join('?' * len(hashes))})"
        found = {hash: self._read_unindexed(hash) for hash in hashes if hash in self._unindexed}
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
        if hash in self._unindexed:
            return [self._read_unindexed(hash)]
        row = self._db.execute("SELECT pack, offset, size FROM blobs WHERE hash = ?", (hash,)).fetchone()
        if row in (None, tried):
            raise FileNotFoundError
        try:
            return [self._packs.read(*row)] if row[0] else files.chunks(self.large_path(hash))
        except FileNotFoundError:
            return self._find(hash, row)

    def _read_unindexed(self, hash: bytes) -> bytes:
        assert self._pack is not None
        return self._pack.read(*self._unindexed[hash])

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
        if not self.has(hash):
            self._append(hash, data)

    def _append(self, hash: bytes, data: Bytes) -> None:
        pack = self._pack
        if pack is None or pack.is_full:
            pack = self._switch_pack(may_reopen=True)
        self._unindexed[hash] = pack.append(hash, data), len(data)
        self._has_added = True

    def _switch_pack(self, *, may_reopen: bool) -> OpenPack:
        if self._pack and not self._db.is_writing and not self._is_preview:
            self._index_at_once()
            self._held.remove(self._pack)
            self._packs.close(self._pack)
        else:
            self.index()
        self._pack = None
        if self._is_preview:
            pack = self._packs.create_scratch()
        elif reopened := may_reopen and self._packs.reopen_any():
            pack = reopened
        else:
            pack = self._packs.create()
            self._note_created(f"{self._packs.directory}/{pack.name}")
        self._held.append(pack)
        self._pack = pack
        return pack

    def _note_created(self, path: str) -> None:
        self._created.append(path)
        self._has_new_names = True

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
        if self._is_preview:
            with files.nameless_file(near=os.path.dirname(self._directory)) as file:
                yield file.fileno()
            return
        os.makedirs(self.large_dir, 0o700, exist_ok=True)
        self._incoming = f"{self.large_dir}/incoming-{os.urandom(4).hex()}"
        fd = os.open(self._incoming, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            yield fd
        finally:
            os.close(fd)
            files.remove_if_present(self._incoming)

    def adopt(self, fd: int, hash: bytes) -> None:
        """Makes the file from `staging` a blob."""
        size = os.fstat(fd).st_size
        if self._is_preview:
            self.add(hash, os.pread(fd, size, 0))
        elif not self.has(hash):
            os.fsync(fd)
            if self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?)", (hash, size)).rowcount:
                path = self.large_path(hash)
                os.rename(self._incoming, path)
                self._has_added = self._has_new_names = True
                if path not in self._obsolete:
                    self._note_created(path)
                self._obsolete.discard(path)

    def remove(self, hashes: Iterable[bytes]) -> None:
        """Forgets blobs. The space of packed ones comes back with `compact`.

        The store must be `alone`, or another worktree might be relying on one of them.
        """
        self.index()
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
    def previewing(self) -> Iterator[None]:
        """What is added inside it goes to a scratch pack, and is discarded. The caller rolls the database back."""
        assert not self._unindexed
        before = self._pack, self._is_preview, self._has_added, self._obsolete.copy(), self.fresh.copy()
        held_before = len(self._held)
        self._pack, self._is_preview = None, True
        try:
            yield
        finally:
            self._unindexed.clear()
            while len(self._held) > held_before:
                self._packs.close(self._held.pop())
            self._packs.close_readers()
            self._pack, self._is_preview, self._has_added, self._obsolete, self.fresh = before

    @property
    def has_added(self) -> bool:
        """In this transaction."""
        return self._has_added

    def prepare(self) -> None:
        """Does what it can before the write lock is taken."""
        if len(self._unindexed) > ROWS_AT_ONCE:
            self._index_at_once()
        self._sync()

    def _sync(self) -> None:
        if self._pack:
            self._pack.sync()
        if self._has_new_names and not self._is_preview:
            directories = (self._packs.directory, self.large_dir, self._directory, os.path.dirname(self._directory))
            for directory in filter(os.path.isdir, directories):
                files.sync(directory)
            self._has_new_names = False

    def _index_at_once(self) -> None:
        """Commits the new blobs, a few at a time. If nothing comes to refer to them, a gc removes them."""
        assert self._pack is not None
        self._sync()
        with suppress(ValueError):
            self._created.remove(f"{self._packs.directory}/{self._pack.name}")
        hashes = sorted(self._unindexed)
        for start in range(0, len(hashes), ROWS_AT_ONCE):
            with self._committing_at_once():
                self._write_rows(self._pack, hashes[start : start + ROWS_AT_ONCE])
        self._unindexed.clear()

    def index(self) -> None:
        """Puts the new blobs on disk, and writes their rows."""
        self._sync()
        if self._pack and self._unindexed:
            self._write_rows(self._pack, sorted(self._unindexed))
            self._unindexed.clear()

    def _write_rows(self, pack: OpenPack, hashes: Sequence[bytes]) -> None:
        """If another worktree has stored one of them meanwhile, ours is only waste in its pack."""
        places = [(hash, *self._unindexed[hash]) for hash in hashes]
        id = self._packs.record(pack)
        self._db.executemany(f"INSERT OR IGNORE INTO blobs VALUES (?, {id}, ?, ?)", places)

    def flush(self) -> bool:
        """Comes just before the commit. Says whether any blob was added, or any file is about to be deleted."""
        self.index()
        return self._has_added or bool(self._obsolete)

    def finish(self, committed: bool | None) -> None:
        """Ends a transaction, and deletes the files that it leaves unused. None means that its outcome is unknown."""
        unused = []
        if committed is not None:
            unused = list(self._obsolete if committed else self._created)
        for path in unused:
            with suppress(OSError):
                os.unlink(path)
        while self._held:
            self._packs.close(self._held.pop())
        self._packs.close_readers()
        self._pack = None
        self._has_added = self._has_new_names = False
        for each in (self._unindexed, self._created, self._obsolete, self.fresh):
            each.clear()

    # Keeping the files and the index in step

    def compact(self, tolerated_waste: float) -> None:
        """Rewrites each pack in which removed blobs take more than the tolerated fraction. The store is `alone`."""
        self.index()
        used = dict(self._db.execute(f"SELECT pack, sum(size + {RECORD.size}) FROM blobs GROUP BY pack"))
        wasteful = [
            pack
            for pack, size in self._db.execute("SELECT id, size FROM packs").fetchall()
            if pack not in used or used[pack] < (size - len(MAGIC)) * (1 - tolerated_waste)
        ]
        if not wasteful:
            return
        self._pack = None  # it may be one of them
        if any(pack in used for pack in wasteful):
            self._switch_pack(may_reopen=False)
        for pack in wasteful:
            query = "SELECT hash, offset, size FROM blobs WHERE pack = ? ORDER BY offset"
            rows = self._db.execute(query, (pack,)).fetchall() if pack in used else []
            self._db.executemany("DELETE FROM blobs WHERE hash = ?", [row[:1] for row in rows])
            for hash, offset, size in rows:
                if self._pack and self._pack.is_full:
                    self._switch_pack(may_reopen=False)
                self._append(hash, self._packs.read(pack, offset, size))
            self._obsolete.add(self._packs.path_of(pack))
            self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))
        self.index()

    def remove_strays(self) -> None:
        """Deletes what killed writers left. Call it while the store is `alone`, outside a transaction."""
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
        self.index()
        self._pack = None
        self._packs.close_readers()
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
