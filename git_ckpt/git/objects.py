"""Reads and writes git's objects.

Objects are fetched through one long-lived `git cat-file`, which streams a blob of any size and sees what a concurrent
gc has moved or pruned. dulwich parses and encodes trees, commits and packs. It is imported late, since it is slow to
load and many commands never need it.
"""

import io
import os
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import IO, BinaryIO, NamedTuple

from git_ckpt.errors import DamageError
from git_ckpt.git.packing import untouched_time
from git_ckpt.git.process import EMAIL, NAME, Dialogue, Git, GitError, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text, composed
from git_ckpt.platform import files, threads

TREE, GITLINK, SYMLINK, REGULAR, EXECUTABLE = 0o040000, 0o160000, 0o120000, 0o100644, 0o100755
_WORTH_A_BATCH = 32  # fetching this many objects one by one takes as long as starting another git

TreeItem = tuple[int, str]  # mode and hex object id


class Commit(NamedTuple):
    oid: str
    tree: str
    parents: list[str]
    time: int
    message: str

    def trailer(self, key: str) -> str | None:
        """The value of `Ckpt-<key>`. Only the last paragraph is searched, where a user's text cannot be."""
        key = f"Ckpt-{key}"
        for line in self.message.rstrip("\n").rpartition("\n\n")[2].split("\n"):
            if line.startswith(f"{key}: "):
                return line[len(key) + 2 :]
        return None


class ObjectReader:
    """`tree(oid)` and `subtree(oid, directory)` are cached. Do not change what they return.

    Content that git lacks is looked for in the spare. But `commit` and `missing` answer for git alone, since a new
    commit may name only what git has. `with_spare` is a reader whose every answer covers both.
    """

    def __init__(self, repo: Repository, git: Git | None = None) -> None:
        self._repo = repo
        self._git = git or repo.git
        self._spare: str | None = None
        self._with_spare: ObjectReader | None = None
        self._process: Dialogue | None = None
        self.tree = lru_cache(maxsize=8192)(self._read_tree)
        self.subtree = lru_cache(maxsize=8192)(self._find_subtree)
        self._ahead: dict[str, bytes] = {}

    def use(self, git: Git) -> None:
        self.close()
        self._git, self._with_spare = git, None

    def fall_back_on(self, spare: str | None) -> None:
        """`spare` is a directory of objects."""
        if spare != self._spare:
            self.close()
            self._spare, self._with_spare = spare, None

    @contextmanager
    def without_spare(self) -> Iterator[None]:
        """For finding out what git itself has lost."""
        spare = self._spare
        self.fall_back_on(None)
        try:
            yield
        finally:
            self.fall_back_on(spare)

    @property
    def with_spare(self) -> "ObjectReader":
        if self._with_spare is None and self._spare and os.path.isdir(self._spare):
            self._with_spare = ObjectReader(self._repo, self._git.also_reading(self._spare))
        return self._with_spare or self

    def forget_trees(self) -> None:
        self.tree.cache_clear()
        self._ahead.clear()

    def close(self) -> None:
        if self._with_spare:
            self._with_spare.close()
        if process := self._process:
            self._process = None
            process.close()

    def _request(self, name: str) -> tuple[IO[bytes], list[bytes]]:
        """Asks for an object. Returns the pipe to read it from, and its id, type and size, or [] if it is missing."""
        self._process = self._process or self._git.converse("cat-file", "--batch")
        pipe = self._process.answers
        with suppress(BrokenPipeError):
            files.write_all(self._process.requests.fileno(), as_bytes(name) + b"\n")
        fields = pipe.readline().split()
        if not fields:  # git gives up on a corrupt object, and on one that it may not fetch
            self.close()
        return pipe, fields if len(fields) == 3 and fields[2].isdigit() else []

    def _body(self, pipe: IO[bytes], fields: list[bytes]) -> Iterator[bytes]:
        left = int(fields[2])
        try:
            while left:
                chunk = pipe.read(min(left, files.CHUNK))
                if not chunk:
                    raise DamageError(f"git object {fields[0].decode()} is corrupt")
                left -= len(chunk)
                yield chunk
            pipe.read(1)
        finally:
            if left:  # the rest of it would be taken for the next answer
                self.close()

    def chunks(self, oid: str) -> Iterator[bytes]:
        pipe, fields = self._request(oid)
        if fields:
            yield from self._body(pipe, fields)
        elif self.with_spare is not self:
            yield from self.with_spare.chunks(oid)
        else:
            raise DamageError(f"git object {oid} is missing")

    def read_many(self, oids: Collection[str]) -> dict[str, bytes]:
        """Fetches small objects in one batch. Use `chunks` for those that the result lacks.

        It lacks what git could not read, and it is empty if there are too few objects to be worth a batch.
        """
        if len(oids) < _WORTH_A_BATCH:
            return {}
        request = "\n".join(oids).encode() + b"\n"
        output = io.BytesIO(self._git.run("cat-file", "--batch", "--buffer", stdin=request, accept=(0, 128)))
        found = {}
        while (header := output.readline()).endswith(b"\n"):
            oid, _, *size = header.split()
            if size:  # otherwise it is missing
                content = output.read(int(size[0]))
                if output.read(1):  # the final newline, which is not there if git gave up partway
                    found[oid.decode()] = content
        return found

    def read_ahead(self, trees: Iterable[str | None]) -> None:
        """Fetches many trees in one batch, for later calls of `tree`."""
        self._ahead.update(self.read_many({oid for oid in trees if oid and oid not in self._ahead}))

    def commit(self, name: str) -> Commit | None:
        """The commit that a ref or id names, if there is one."""
        from dulwich.errors import ObjectFormatException
        from dulwich.objects import parse_commit_broken

        if "\n" in name:
            return None
        pipe, fields = self._request(name)
        data = b"".join(self._body(pipe, fields)) if fields else b""
        if not fields or fields[1] != b"commit":
            return None
        oid = fields[0].decode()
        try:
            commit = parse_commit_broken(data)  # it accepts the odd author lines that real histories have
        except ObjectFormatException:
            raise DamageError(f"git object {oid} is a malformed commit") from None
        parents = [parent.decode() for parent in commit.parents]
        return Commit(oid, commit.tree.decode(), parents, commit.commit_time or 0, as_text(commit.message or b""))

    def _read_tree(self, oid: str | None) -> dict[bytes, TreeItem]:
        """A tree's items by name. None stands for the empty tree."""
        from dulwich.objects import parse_tree

        if oid is None:
            return {}
        items = parse_tree(self._ahead.get(oid) or b"".join(self.chunks(oid)), self._repo.oid_size)
        return {name: (mode, item.decode()) for name, mode, item in items}

    def _find_subtree(self, oid: str | None, directory: bytes) -> str | None:
        item = self.lookup(oid, directory) if directory else (TREE, oid)
        return item[1] if item and item[0] == TREE else None

    def directory(self, oid: str | None, path: bytes) -> dict[bytes, TreeItem]:
        return self.tree(self.subtree(oid, path))

    def lookup(self, oid: str | None, path: bytes) -> TreeItem | None:
        """`path` may be spelled as it is on disk."""
        directory, _, name = path.rpartition(b"/")
        items = self.tree(self.subtree(oid, directory))
        if name not in items and not name.isascii() and self._repo.composes_names:
            name = composed(name)
        return items.get(name)

    def differing(self, old: str, new: str, *options: str) -> list[bytes]:
        """The files and gitlinks that differ between two trees."""
        listing = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return nul_split(self.with_spare._git.run("diff-tree", *listing, *options, old, new))

    def ids_in(self, tree: str) -> set[bytes]:
        """The hex id of every file below a tree."""
        return {line.split(None, 3)[2] for line in nul_split(self._repo.git.run("ls-tree", "-r", "-z", tree))}

    def missing(self, oids: Sequence[str]) -> set[str]:
        """Which of these objects the repository lacks."""
        if not oids:
            return set()
        try:
            answers = self._git.run("cat-file", "--batch-check", stdin="\n".join(oids).encode() + b"\n")
        except GitError:  # git gives up at a corrupt object, so find it by halving
            half = len(oids) // 2
            return self.missing(oids[:half]) | self.missing(oids[half:]) if half else set(oids)
        return {line.split()[0] for line in answers.decode().splitlines() if line.endswith(" missing")}


_COMMIT, _TREE, _BLOB = b"commit", b"tree", b"blob"
_PACK_TYPES = {_COMMIT: 1, _TREE: 2, _BLOB: 3}
_MOST_LOOSE = 200  # a batch with more objects than this becomes a pack,
_MOST_HELD = 8 << 20  # and so does one with more bytes
_ALWAYS_LOOSE = 1 << 20  # a blob over this size. `git gc` looks for no deltas between whole objects of one pack.
_COMPRESSION = 1  # git's own level for loose objects
_LOOSE_AT_ONCE = 4  # threads, so that the disk can serve their fsyncs together


def _header(kind: bytes, data: bytes) -> bytes:
    return b"%s %d\0" % (kind, len(data))


def _compressed(parts: Iterable[bytes], level: int = _COMPRESSION) -> Iterator[bytes]:
    compressor = zlib.compressobj(level)
    for part in parts:
        yield compressor.compress(part)
    yield compressor.flush()


class ObjectWriter:
    """Writes a batch of objects: a few loose, many as one pack. All are on disk when its `with` ends without an error.

    We write the files ourselves, because dulwich's object stores hold each blob whole in memory, never sync a
    directory, so that a power cut can lose an object, and leave a lock behind when killed.
    """

    def __init__(self, repo: Repository, directory: str | None = None) -> None:
        self._format, self._hasher = repo.object_format, repo.hasher
        self._objects = directory or f"{repo.common_dir}/objects"
        # If we are killed, our gc removes files with these names, and so would git's.
        stem = f"{self._objects}/tmp_obj_ckpt{os.urandom(4).hex()}"
        self._temporaries = [f"{stem}{lane}" for lane in range(_LOOSE_AT_ONCE)]
        self._shared = repo.settings.get("core.sharedrepository", "umask") not in ("umask", "false", "0")
        self.written: set[str] = set()  # the ids of all that were added
        self._installed: list[tuple[str, str, int]] = []  # each file's directory, name and size
        self._held: list[tuple[str, bytes, bytes]] = []
        self._held_size = 0
        self._pack: BinaryIO | None = None
        self._pack_entries: list[tuple[bytes, int, int | None]] = []

    def __enter__(self) -> "ObjectWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self.finish()
        finally:
            if self._pack:
                with suppress(OSError):
                    self._pack.close()
            for temporary in self._temporaries:
                files.remove_if_present(temporary)

    def add_blob(self, oid: str, size: int, chunks: Iterable[bytes]) -> None:
        """Adds content whose id is known, without holding it whole if it is large."""
        self._add(oid, _BLOB, size, chunks)

    def add_bytes(self, data: bytes) -> str:
        return self._add_whole(_BLOB, data)

    def add_tree(self, items: Mapping[bytes, TreeItem]) -> str:
        from dulwich.objects import ObjectID, Tree

        tree = Tree()
        for name, (mode, oid) in items.items():
            tree.add(name, mode, ObjectID(oid.encode()))
        return self._add_whole(_TREE, tree.as_raw_string())

    def add_commit(self, tree: str, parents: Sequence[str], message: str, when: float) -> str:
        from dulwich import objects

        commit = objects.Commit()
        commit.tree = tree.encode()
        commit.parents = [objects.ObjectID(parent.encode()) for parent in parents]
        commit.author = commit.committer = f"{NAME} <{EMAIL}>".encode()
        commit.author_time = commit.commit_time = int(when)
        commit.author_timezone = commit.commit_timezone = time.localtime(when).tm_gmtoff // 60 * 60  # whole minutes
        commit.message = as_bytes(message.replace("\0", ""))
        return self._add_whole(_COMMIT, commit.as_raw_string())

    def _add_whole(self, kind: bytes, data: bytes) -> str:
        oid = self._hasher(_header(kind, data) + data).hexdigest()
        self._add(oid, kind, len(data), [data])
        return oid

    def _add(self, oid: str, kind: bytes, size: int, chunks: Iterable[bytes]) -> None:
        if oid in self.written:
            return
        self.written.add(oid)
        if size > _ALWAYS_LOOSE:
            self._write_one(self._temporaries[1], oid, chain([b"%s %d\0" % (kind, size)], chunks), _COMPRESSION)
            return
        if not self._pack and len(self._held) < _MOST_LOOSE and self._held_size + size <= _MOST_HELD:
            self._held.append((oid, kind, b"".join(chunks)))
            self._held_size += size
            return
        if not self._pack:
            self._pack = self._create(self._temporaries[0])
            self._pack.write(bytes(12))  # the header, once the count is known
            for held_oid, held_kind, data in self._held:
                self._append(self._pack, held_oid, held_kind, len(data), [data])
            self._held.clear()
        self._append(self._pack, oid, kind, size, chunks)

    def _append(self, pack: BinaryIO, oid: str, kind: bytes, size: int, chunks: Iterable[bytes]) -> None:
        from dulwich.object_format import get_object_format
        from dulwich.pack import pack_object_header

        offset = pack.tell()
        header = pack_object_header(_PACK_TYPES[kind], None, size, get_object_format(self._format))
        pack.write(header)
        crc = zlib.crc32(header)
        for part in _compressed(chunks):
            pack.write(part)
            crc = zlib.crc32(part, crc)
        self._pack_entries.append((bytes.fromhex(oid), offset, crc))

    def _create(self, temporary: str) -> BinaryIO:
        files.remove_if_present(temporary)
        file = open(temporary, "x+b", opener=lambda path, flags: os.open(path, flags, 0o444))  # noqa: SIM115
        if self._shared:
            os.fchmod(file.fileno(), os.stat(self._objects).st_mode & 0o444)
        return file

    def _install(self, file: BinaryIO, directory: str, name: str) -> None:
        file.flush()
        mtime = untouched_time()
        with suppress(FileNotFoundError):  # git may have just written the same object, or be about to use it
            mtime = max(mtime, os.path.getmtime(f"{directory}/{name}"))
        os.utime(file.fileno(), (mtime, mtime))
        files.flush(file.fileno(), only_in_order=True)
        self._installed.append((directory, name, os.fstat(file.fileno()).st_size))
        for last_try in (False, False, True):  # git gc removes a directory that it has emptied
            with suppress(FileExistsError):
                os.mkdir(directory)
                os.chmod(directory, os.stat(self._objects).st_mode & 0o7777)
            try:
                os.rename(file.name, f"{directory}/{name}")
            except FileNotFoundError:
                if last_try:
                    raise
            else:
                return

    @property
    def size(self) -> int:
        """Of the files, so far."""
        unfinished = self._pack.tell() if self._pack and not self._pack.closed else 0
        return sum(size for _, _, size in self._installed) + unfinished

    @property
    def packs(self) -> list[str]:
        """Named as in packing.py."""
        return [f"pack/{name.removesuffix('.idx')}" for _, name, _ in self._installed if name.endswith(".idx")]

    @property
    def loose_count(self) -> int:
        return len(self._installed) - 2 * len(self.packs)

    def finish(self) -> None:
        if self._pack:
            self._finish_pack(self._pack)
        elif len(self._held) < 2 * _LOOSE_AT_ONCE:
            self._write_loose(0, 1)
        else:
            lanes = range(_LOOSE_AT_ONCE)
            list(threads.in_order(lambda lane: self._write_loose(lane, len(lanes)), lanes, len(lanes)))
        self._held.clear()
        directories = {directory for directory, _, _ in self._installed}
        if directories:  # any that are gone, git gc has packed already
            files.sync_all([*directories, self._objects])

    def _write_loose(self, lane: int, lanes: int) -> None:
        """Writes one thread's share of the objects. That thread is number `lane` of `lanes`."""
        for oid, kind, data in self._held[lane::lanes]:
            level = 0 if kind == _TREE else _COMPRESSION  # a tree is mostly ids, which do not shrink
            self._write_one(self._temporaries[lane], oid, [_header(kind, data), data], level)

    def _write_one(self, temporary: str, oid: str, parts: Iterable[bytes], level: int) -> None:
        with self._create(temporary) as file:
            file.writelines(_compressed(parts, level))
            self._install(file, f"{self._objects}/{oid[:2]}", oid[2:])

    def _finish_pack(self, pack: BinaryIO) -> None:
        from dulwich.pack import write_pack_header, write_pack_index_v2

        pack.seek(0)
        write_pack_header(pack.write, len(self._pack_entries))
        pack.seek(0)
        checksum = self._hasher(b"")
        while chunk := pack.read(files.CHUNK):
            checksum.update(chunk)
        pack.write(checksum.digest())
        directory, name = f"{self._objects}/pack", f"pack-{checksum.hexdigest()}"
        self._install(pack, directory, f"{name}.pack")
        # git finds a pack by its index, so the index goes in last.
        with self._create(self._temporaries[0]) as index:
            write_pack_index_v2(index, sorted(self._pack_entries), checksum.digest())
            self._install(index, directory, f"{name}.idx")
