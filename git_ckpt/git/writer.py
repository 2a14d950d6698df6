"""Writes git objects: a few loose, many as one pack. All are on disk when `finish` returns.

dulwich encodes packs. Its object stores hold each object whole in memory, sync nothing by default and leave a
lock behind when killed, and importing its trees and commits takes as long as starting Python.
"""

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO

from git_ckpt import files, threads
from git_ckpt.git.process import EMAIL, NAME
from git_ckpt.git.reader import TREE, TreeItem
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes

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
