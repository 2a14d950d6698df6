"""Reads git's objects through one long-lived `git cat-file`.

git streams a blob of any size, sees what a concurrent gc has moved or pruned, and costs no import.
"""

import os
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import IO, BinaryIO, NamedTuple

from git_ckpt.errors import DamageError
from git_ckpt.git.process import EMAIL, NAME, Dialogue, GitError, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.platform import files, threads

TREE, GITLINK, SYMLINK, REGULAR, EXECUTABLE = 0o040000, 0o160000, 0o120000, 0o100644, 0o100755
_WORTH_A_RUN = 32  # objects, whose round trips take as long as starting git

TreeItem = tuple[int, str]  # mode and hex object id


class Commit(NamedTuple):
    oid: str
    tree: str
    parents: list[str]
    time: int
    message: str

    def trailer(self, key: str) -> str | None:
        """One of ours. It is taken from the message's last paragraph, where no text of a user's can be."""
        key = f"Ckpt-{key}"
        for line in self.message.rstrip("\n").rpartition("\n\n")[2].split("\n"):
            if line.startswith(f"{key}: "):
                return line[len(key) + 2 :]
        return None


@cache
def _tree_parser() -> Callable[[bytes, int], Iterable[tuple[bytes, int, bytes]]]:
    """dulwich's compiled one alone, if it has it: the module around that takes 14 ms to import."""
    try:
        return import_module("dulwich._objects").parse_tree  # type: ignore[no-any-return]
    except (ImportError, AttributeError):
        from dulwich.objects import parse_tree

        return parse_tree


class ObjectReader:
    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._process: Dialogue | None = None
        self.tree = lru_cache(maxsize=8192)(self._read_tree)
        self.subtree = lru_cache(maxsize=8192)(self._find_subtree)
        self._ahead: dict[str, bytes] = {}

    def forget_trees(self) -> None:
        self.tree.cache_clear()
        self._ahead.clear()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()

    def _request(self, name: str) -> tuple[IO[bytes], list[bytes]]:
        """Returns the pipe, and the object's id, type and size. No fields if it is missing."""
        self._process = self._process or self._repo.git.converse("cat-file", "--batch")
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
        if not fields:
            raise DamageError(f"git object {oid} is missing")
        yield from self._body(pipe, fields)

    def read_many(self, oids: Collection[str]) -> dict[str, bytes]:
        """Those of some small objects that git can give at one go. For only a few, `chunks` is quicker: none."""
        if len(oids) < _WORTH_A_RUN:
            return {}
        request = "\n".join(oids).encode() + b"\n"
        output, found, at = self._repo.git.run("cat-file", "--batch", "--buffer", stdin=request, accept=(0, 128)), {}, 0
        while at := output.find(b"\n", start := at) + 1:
            oid, _, *size = output[start:at].split()
            if size and (end := at + int(size[0])) < len(output):
                found[oid.decode()], at = output[at:end], end + 1
            elif size:
                break
        return found

    def read_ahead(self, trees: Iterable[str | None]) -> None:
        """Spares each of these trees a round trip to git."""
        self._ahead.update(self.read_many({oid for oid in trees if oid and oid not in self._ahead}))

    def commit(self, name: str) -> Commit | None:
        """The commit that a ref or id names, if there is one."""
        if "\n" in name:
            return None
        pipe, fields = self._request(name)
        data = b"".join(self._body(pipe, fields)) if fields else b""
        if not fields or fields[1] != b"commit":
            return None
        header, _, message = as_text(data).partition("\n\n")
        lines = [line.split(" ") for line in header.split("\n")]
        parents = [words[1] for words in lines if words[0] == "parent"]
        time = next((words[-2] for words in lines if words[0] == "committer" and len(words) > 2), "")
        return Commit(fields[0].decode(), lines[0][-1], parents, int(time) if time.isdigit() else 0, message)

    def _read_tree(self, oid: str | None) -> dict[bytes, TreeItem]:
        """A tree's items by name. No tree has none."""
        if oid is None:
            return {}
        items = _tree_parser()(self._ahead.get(oid) or b"".join(self.chunks(oid)), self._repo.oid_size)
        return {name: (mode, item.decode()) for name, mode, item in items}

    def _find_subtree(self, oid: str | None, directory: bytes) -> str | None:
        item = self.lookup(oid, directory) if directory else (TREE, oid)
        return item[1] if item and item[0] == TREE else None

    def directory(self, oid: str | None, path: bytes) -> dict[bytes, TreeItem]:
        return self.tree(self.subtree(oid, path))

    def lookup(self, oid: str | None, path: bytes) -> TreeItem | None:
        directory, _, name = path.rpartition(b"/")
        return self.tree(self.subtree(oid, directory)).get(name)

    def differing(self, old: str, new: str, *options: str) -> list[bytes]:
        """The files and gitlinks that differ between two trees."""
        listing = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return nul_split(self._repo.git.run("diff-tree", *listing, *options, old, new))

    def missing(self, oids: Sequence[str]) -> set[str]:
        """Which of these objects the repository lacks."""
        if not oids:
            return set()
        try:
            answers = self._repo.git.run("cat-file", "--batch-check", stdin="\n".join(oids).encode() + b"\n")
        except GitError:  # one of them stopped git: see `_request`
            half = len(oids) // 2
            return self.missing(oids[:half]) | self.missing(oids[half:]) if half else set(oids)
        return {line.split()[0] for line in answers.decode().splitlines() if line.endswith(" missing")}


# Writes git objects: a few loose, many as one pack. All are on disk when `finish` returns.
#
# dulwich encodes packs. Its object stores hold each object whole in memory, sync nothing by default and leave a
# lock behind when killed, and importing its trees and commits takes as long as starting Python.

_COMMIT, _TREE, _BLOB = b"commit", b"tree", b"blob"
_PACK_TYPES = {_COMMIT: 1, _TREE: 2, _BLOB: 3}
_MOST_LOOSE = 200
_MOST_HELD = 8 << 20
_COMPRESSION = 1  # git's own level for loose objects
_LOOSE_AT_ONCE = 4  # each waits for the disk, which can take several in one go


def _header(kind: bytes, data: bytes) -> bytes:
    return b"%s %d\0" % (kind, len(data))


def _compressed(parts: Iterable[bytes], level: int = _COMPRESSION) -> Iterator[bytes]:
    compressor = zlib.compressobj(level)
    for part in parts:
        yield compressor.compress(part)
    yield compressor.flush()


class ObjectWriter:
    """A batch of new objects. Use it in a `with`: leaving that without an error finishes the batch."""

    def __init__(self, repo: Repository, directory: str | None = None) -> None:
        self._format, self._hasher = repo.object_format, repo.hasher
        self._objects = directory or f"{repo.common_dir}/objects"
        # git gc reclaims names like these if we are killed. So does our next batch, sooner.
        self._temporaries = [f"{self._objects}/tmp_obj_ckpt{lane}" for lane in range(_LOOSE_AT_ONCE)]
        self._shared = repo.settings.get("core.sharedrepository", "umask") not in ("umask", "false", "0")
        self._seen: set[str] = set()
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
        ordered = sorted(items.items(), key=lambda item: item[0] + b"/" if item[1][0] == TREE else item[0])
        rows = [b"%o %s\0%s" % (mode, name, bytes.fromhex(oid)) for name, (mode, oid) in ordered]
        return self._add_whole(_TREE, b"".join(rows))

    def add_commit(self, tree: str, parents: Sequence[str], message: str, when: float) -> str:
        offset = time.localtime(when).tm_gmtoff // 60
        zone = "{}{:02}{:02}".format("-" if offset < 0 else "+", *divmod(abs(offset), 60))
        signed = [f"{role} {NAME} <{EMAIL}> {int(when)} {zone}" for role in ("author", "committer")]
        lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents), *signed, "", message.replace("\0", "")]
        return self._add_whole(_COMMIT, as_bytes("\n".join(lines)))

    def _add_whole(self, kind: bytes, data: bytes) -> str:
        oid = self._hasher(_header(kind, data) + data).hexdigest()
        self._add(oid, kind, len(data), [data])
        return oid

    def _add(self, oid: str, kind: bytes, size: int, chunks: Iterable[bytes]) -> None:
        if oid in self._seen:
            return
        self._seen.add(oid)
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
        os.fsync(file.fileno())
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

    def finish(self) -> None:
        directories = {f"{self._objects}/{oid[:2]}" for oid, _, _ in self._held}
        if self._pack:
            directories.add(self._finish_pack(self._pack))
        elif len(self._held) < 2 * _LOOSE_AT_ONCE:
            self._write_loose(0, 1)
        else:
            lanes = range(_LOOSE_AT_ONCE)
            list(threads.in_order(lambda lane: self._write_loose(lane, len(lanes)), lanes, len(lanes)))
        self._held.clear()
        for directory in [*directories, self._objects] if directories else ():
            with suppress(FileNotFoundError):  # git gc has packed them already
                files.sync(directory)

    def _write_loose(self, lane: int, lanes: int) -> None:
        for oid, kind, data in self._held[lane::lanes]:
            level = 0 if kind == _TREE else _COMPRESSION  # a tree is mostly ids, which do not shrink
            with self._create(self._temporaries[lane]) as file:
                file.writelines(_compressed([_header(kind, data), data], level))
                self._install(file, f"{self._objects}/{oid[:2]}", oid[2:])

    def _finish_pack(self, pack: BinaryIO) -> str:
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
        return directory
