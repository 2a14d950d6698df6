"""The private store of content, addressed by BLAKE3.

Blobs are appended to packs, large ones in parts, and are compressed later. The database says where each blob is,
so a blob exists once its transaction commits. A list of parts is in the database only while all of its parts are.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import groupby

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.platform import files
from git_ckpt.store import lists, runs, splitting
from git_ckpt.store.database import ROWS_AT_ONCE, Database
from git_ckpt.store.hashes import hash_of, measure, verified
from git_ckpt.store.lists import Part
from git_ckpt.store.packs import BLOB, LIST, MAGIC, RECORD, Bytes, OpenPack, Packs, Place, is_intact, whole_blobs

LARGE = 4 << 20  # a blob over this size is never held whole
_PLACE = "pack, offset, size, run, whole_size"
_UNINDEXED = -1  # in place of the id of the pack that is being appended to
_DEEPEST = 32  # no real tree of lists comes near this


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
        self._unindexed: dict[bytes, Place] = {}  # its blobs that have no row yet
        self._compressed: OpenPack | None = None  # the one that runs are being appended to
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
        return int(self._db.execute(query).fetchone()[0]) + sum(each.size for each in self._unindexed.values())

    def sizes(self) -> dict[bytes, int]:
        """The room that each blob takes, apart from its parts. A compressed one is given its pack's average.

        They come in the order of the disk, except that lists come last, and each after its parts.
        """
        query = """
            SELECT hash, blobs.size * coalesce(1.0 * packs.size / plain_size, 1) FROM blobs LEFT JOIN packs ON pack = id
            ORDER BY whole_size, pack, run, offset
        """
        indexed = {hash: round(size or 0) for hash, size in self._db.execute(query)}
        return indexed | {hash: place.size for hash, place in self._unindexed.items()}

    def lists(self) -> dict[bytes, Place]:
        rows = self._db.execute(f"SELECT hash, {_PLACE} FROM blobs WHERE whole_size NOT NULL")
        indexed = {row[0]: Place._make(row[1:]) for row in rows}
        return indexed | {name: place for name, place in self._unindexed.items() if place.whole_size}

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

    def places(self, hashes: Sequence[bytes]) -> dict[bytes, Place]:
        """Where up to a few hundred blobs are."""
        query = f"SELECT hash, {_PLACE} FROM blobs WHERE hash IN ({','.join('?' * len(hashes))})"
        found = {row[0]: Place._make(row[1:]) for row in self._db.execute(query, hashes).fetchall()}
        if self._unindexed:
            found.update((hash, self._unindexed[hash]) for hash in hashes if hash in self._unindexed)
        return found

    def read_packed(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Reads up to a few hundred blobs at once. Those that are large, missing or damaged are left out."""
        found = {}
        places = self.places(hashes)
        for hash in hashes:
            if (place := places.pop(hash, None)) and place.pack and (place.whole_size or 0) <= LARGE:
                try:
                    data = b"".join(self._content(hash, place)) if place.whole_size else self.read_at(place)
                except (FileNotFoundError, DamageError):
                    continue
                if hash_of(data) == hash:
                    found[hash] = data
        return found

    def chunks(self, hash: bytes) -> Iterator[bytes]:
        """A blob's content. Damage is raised by the end at the latest, so use nothing before then."""
        with _reporting_loss(hash):
            content = self._content(hash, self._place(hash))
            yield from verified(content, hash, f"blob {hash.hex()[:12]} in the vault is corrupt")

    def parts(self, hash: bytes) -> Sequence[Part]:
        """Nothing, if the blob is not split or not here."""
        with _reporting_loss(hash):
            if (place := self.places([hash]).get(hash)) and place.whole_size:
                place, (data, *_) = self._open(hash, place)
                return lists.decode(hash, data)
        return []

    def verify(self, hash: bytes) -> None:
        """Raises DamageError if a blob is missing or corrupt."""
        for _ in self.chunks(hash):
            pass

    def _place(self, hash: bytes) -> Place:
        if place := self.places([hash]).get(hash):
            return place
        raise FileNotFoundError

    def read_at(self, place: Place) -> bytes:
        """What is stored at a place in a pack, unchecked."""
        if place.pack != _UNINDEXED:
            return self._packs.read(place)
        assert self._pack is not None
        return self._pack.read(place.offset, place.size)

    def _open(self, hash: bytes, place: Place) -> tuple[Place, Iterable[bytes]]:
        """What is stored under a name, and where. A reader takes no lock, so it may have moved since the look-up."""
        while True:
            try:
                if place.pack:
                    return place, [self.read_at(place)]
                return place, files.chunks_of(open(self.large_path(hash), "rb", buffering=0))
            except FileNotFoundError:
                tried, place = place, self._place(hash)
                if place == tried:
                    raise

    def _content(self, hash: bytes, place: Place, depth: int = 0) -> Iterator[bytes]:
        place, stored = self._open(hash, place)
        if not place.whole_size:
            yield from stored
            return
        parts = lists.decode(hash, b"".join(stored))
        places = self.places([part.hash for part in parts])
        if depth > _DEEPEST or not _has_parts(parts, places):
            raise FileNotFoundError
        if place.whole_size <= splitting.SPAN:  # one write, and one call of the hasher, then serve many chunks
            yield b"".join([data for each, _ in parts for data in self._content(each, places[each], depth + 1)])
        else:
            for each, _ in parts:
                yield from self._content(each, self._place(each), depth + 1)

    def large_path(self, hash: bytes) -> str:
        return f"{self.large_dir}/{hash.hex()}"

    # Adding and removing

    def put(self, data: bytes, pieces: Sequence[Bytes] = ()) -> bytes:
        """Stores a blob and returns its hash. `pieces` are the data, cut where the caller thinks best."""
        hash = hash_of(data)
        if not pieces:
            self.add(hash, data)
        elif not self.has(hash):
            splitting.add_pieces(self, hash, pieces)
        self.fresh.add(hash)
        return hash

    def add(self, hash: bytes, data: Bytes) -> None:
        """Stores a blob whose hash is known, unless it is here already."""
        if len(data) <= splitting.MOST_WHOLE:
            self.add_whole(hash, data)
        else:
            self.add_chunks(hash, [data])

    def add_chunks(self, hash: bytes, chunks: Iterable[Bytes]) -> None:
        """Like `add`, for content that is too large to hold."""
        if not self.has(hash):
            splitter = splitting.Splitter(self)
            for chunk in chunks:
                splitter.feed(chunk)
            splitter.finish(hash)

    def add_whole(self, hash: bytes, data: Bytes) -> None:
        if not self.has(hash):
            self._append(hash, data)

    def add_list(self, name: bytes, parts: Sequence[Part]) -> None:
        """The parts must be here already. If a whole blob has this name, the list replaces it."""
        place = self.places([name]).get(name)
        if place is None or not place.whole_size:
            self._append(name, lists.encode(name, parts), lists.size_of(parts))

    def _append(self, name: bytes, data: Bytes, whole_size: int | None = None) -> None:
        pack = self._pack
        if pack is None or pack.is_full:
            pack = self._switch_pack(may_reopen=True)
        offset = pack.append(hash_of(data), data, LIST) if whole_size else pack.append(name, data, BLOB)
        self._unindexed[name] = Place(_UNINDEXED, offset, len(data), None, whole_size)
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

    def remove_own_file(self, hash: bytes) -> None:
        """For a blob that has been stored again, in parts."""
        if self._place(hash).pack:
            self._obsolete.add(self.large_path(hash))

    def remove_if_damaged(self, hash: bytes) -> bool:
        """Reads all of a blob. If it is damaged, so that it can be stored again, its damaged parts go with it."""
        if not self.has(hash):
            return False
        try:
            self.verify(hash)
        except DamageError:
            self._remove_damaged_parts(hash, set())
            self.remove([hash])
            return True
        return False

    def _remove_damaged_parts(self, hash: bytes, seen: set[bytes]) -> None:
        with suppress(DamageError):
            for part, _ in self.parts(hash):
                if part not in seen:
                    seen.add(part)
                    self._remove_damaged_parts(part, seen)
                    if not self.is_sound(part):
                        self.remove([part])

    def is_sound(self, hash: bytes) -> bool:
        """Whether a blob can be read back. Of a list, it asks only whether the parts are here."""
        try:
            if parts := self.parts(hash):
                return _has_parts(parts, self.places([part.hash for part in parts]))
            self.verify(hash)
        except DamageError:
            return False
        return True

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
        for pack in filter(None, (self._pack, self._compressed)):
            pack.sync()
        if self._has_new_names and not self._is_preview:
            directories = (self._packs.directory, self._directory, os.path.dirname(self._directory))
            for directory in filter(os.path.isdir, directories):
                files.sync(directory)
            self._has_new_names = False

    def _index_at_once(self) -> None:
        """Commits the new blobs, a few at a time. If nothing comes to refer to them, a gc removes them."""
        assert self._pack is not None
        self._sync()
        with suppress(ValueError):
            self._created.remove(f"{self._packs.directory}/{self._pack.name}")
        # Each list comes after its parts, since we may be killed between two commits.
        hashes = sorted(self._unindexed, key=lambda hash: (self._unindexed[hash].whole_size or 0, hash))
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
        rows = [(hash, *self._unindexed[hash][1:]) for hash in hashes]
        id = self._packs.record(pack)
        self._db.executemany(
            f"""INSERT INTO blobs VALUES (?1, {id}, ?2, ?3, ?4, ?5) ON CONFLICT (hash)
            DO UPDATE SET ({_PLACE}) = ({id}, ?2, ?3, ?4, ?5) WHERE ?5 NOT NULL AND whole_size IS NULL""",
            rows,
        )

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
        self._pack = self._compressed = None
        self._has_added = self._has_new_names = False
        for each in (self._unindexed, self._created, self._obsolete, self.fresh):
            each.clear()

    # Keeping the files and the index in step

    def compact(self, tolerated_waste: float) -> None:
        """Rewrites each pack in which removed blobs take more than the tolerated fraction. The store is `alone`."""
        self.index()
        wasteful = self.wasteful_packs(tolerated_waste)
        if not wasteful:
            return
        self._pack = self._compressed = None  # they may be among them
        for pack in wasteful:
            for run, blobs in groupby(self.blobs_in(pack).items(), lambda blob: blob[1].run):
                if run is None:
                    self._append_again(dict(blobs))
                else:
                    self.move_to_runs([self.run_of(dict(blobs))], avoiding=wasteful)
            self._forget_pack(pack)
        self.index()

    def wasteful_packs(self, tolerated_waste: float) -> list[int]:
        used = dict(self._db.execute(f"SELECT pack, sum(size + {RECORD.size}) FROM blobs GROUP BY pack"))
        held = self._db.execute(f"SELECT id, coalesce(plain_size, size - {len(MAGIC)}) FROM packs").fetchall()
        return [pack for pack, size in held if pack not in used or used[pack] < size * (1 - tolerated_waste)]

    def blobs_in(self, pack: int) -> dict[bytes, Place]:
        """In the order in which they were stored."""
        rows = self._db.execute(f"SELECT hash, {_PLACE} FROM blobs WHERE pack = ? ORDER BY run, offset", (pack,))
        return {row[0]: Place._make(row[1:]) for row in rows}

    def _append_again(self, blobs: Mapping[bytes, Place]) -> None:
        self._db.executemany("DELETE FROM blobs WHERE hash = ?", [(hash,) for hash in blobs])
        for hash, place in blobs.items():
            if self._pack is None or self._pack.is_full:
                self._switch_pack(may_reopen=False)
            self._append(hash, self._packs.read(place), place.whole_size)

    def run_of(self, blobs: Mapping[bytes, Place]) -> runs.Run:
        """The run that holds these blobs, less those that it has lost. One that is damaged is returned as it is."""
        first = next(iter(blobs.values()))
        assert first.run is not None
        compressed = self._packs.read_run(first.pack, first.run)
        with suppress(DamageError):
            plain = runs.decompress(compressed)
            if len(runs.contents(plain)) > len(blobs):
                kept = [
                    runs.Member(name, plain[place.offset : place.offset + place.size], place.whole_size is not None)
                    for name, place in blobs.items()
                ]
                return runs.compress(kept)
        return runs.Run(compressed, [(name, place.offset, place.size) for name, place in blobs.items()])

    def move_to_runs(self, some: Sequence[runs.Run], avoiding: Collection[int]) -> None:
        """Stores runs, in none of the packs to avoid, and points the rows of their blobs at them."""
        if self._compressed is None or self._compressed.is_full:
            self._sync()
            self._compressed = self._packs.reopen_any(compressed=True, avoiding=avoiding)
            if self._compressed is None:
                self._compressed = self._packs.create(compressed=True)
                self._note_created(f"{self._packs.directory}/{self._compressed.name}")
            self._held.append(self._compressed)
        rows = []
        for run in some:
            at = self._compressed.append_run(run)
            rows += [(at, offset, hash) for hash, offset, _ in run.members]
        self._has_added = True
        id = self._packs.record(self._compressed)
        self._db.executemany(f"UPDATE blobs SET pack = {id}, run = ?, offset = ? WHERE hash = ?", rows)

    def remove_pack_if_empty(self, pack: int) -> None:
        """Nothing happens if someone is appending to it."""
        with suppress(FileNotFoundError):
            if held := self._packs.try_to_reopen(os.path.basename(self._packs.path_of(pack))):
                self._held.append(held)
                if not self._db.execute("SELECT 1 FROM blobs WHERE pack = ? LIMIT 1", (pack,)).fetchall():
                    self._forget_pack(pack)

    def _forget_pack(self, pack: int) -> None:
        self._obsolete.add(self._packs.path_of(pack))
        self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))

    def uncompressed_packs(self) -> dict[int, int]:
        """Each one's size, by its id."""
        return dict(self._db.execute("SELECT id, size FROM packs WHERE plain_size IS NULL ORDER BY id"))

    def size_of_pack(self, pack: int) -> int:
        return int(self._db.execute("SELECT total(size) FROM packs WHERE id = ?", (pack,)).fetchone()[0])

    def has_room_to_copy(self, size: int) -> bool:
        """Work that is meant to free space must not be what fills the disk."""
        disk = os.statvfs(os.path.dirname(self._directory))
        return not disk.f_blocks or disk.f_bavail * disk.f_frsize > 2 * size

    def is_old(self, pack: int) -> bool:
        """Whether an earlier release wrote a pack."""
        with suppress(FileNotFoundError):
            return self._packs.is_old(pack)
        return False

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
        found_lists: set[tuple[bytes, Place]] = set()
        for name in files.names_in(self._packs.directory):
            data = memoryview(files.read_if_present(f"{self._packs.directory}/{name}") or b"")
            version = data[3:4].tobytes()
            if data[:3] == MAGIC[:3] and version.isdigit() and version > MAGIC[3:]:
                raise NewerFormatError(f"vault pack {name}", version.decode())
            pack = self._db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (name, len(data))).lastrowid
            assert pack is not None
            found = list(whole_blobs(pack, data))
            rows = [(hash, *place) for hash, place in found if not place.whole_size]
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?, ?, ?)", rows)
            found_lists.update((hash, place) for hash, place in found if place.whole_size)
            if any(place.run for _, place in found):
                # Damaged runs count as waste, so that the next compaction drops them.
                plain_size = sum(RECORD.size + place.size for _, place in found) + (not is_intact(data))
                self._db.execute("UPDATE packs SET plain_size = ? WHERE id = ?", (plain_size, pack))
        for name in files.names_in(self.large_dir):
            with suppress(ValueError):  # the name is not a hash
                hash, size = measure(files.chunks(self.large_path(bytes.fromhex(name))))
                if hash.hex() == name:
                    self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?, NULL, NULL)", (hash, size))
        # A list may have outlived its parts in its pack. Parts are smaller, and so have been dealt with before it.
        for hash, place in sorted(found_lists, key=lambda each: each[1].whole_size or 0):
            parts = lists.decode(hash, self._packs.read(place))
            if _has_parts(parts, self.places([part.hash for part in parts])):
                self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?, ?, ?)", (hash, *place))


def _has_parts(parts: Sequence[Part], places: Mapping[bytes, Place]) -> bool:
    return all(hash in places and (places[hash].whole_size or places[hash].size) == size for hash, size in parts)


@contextmanager
def _reporting_loss(hash: bytes) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DamageError(f"blob {hash.hex()[:12]} is missing from the vault") from None
