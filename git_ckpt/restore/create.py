"""Makes new files from stored items: one, or a whole directory of them on threads."""

import os
import struct
from collections.abc import Iterator, Sequence

from git_ckpt import files, threads
from git_ckpt._native import ffi, lib
from git_ckpt.errors import DamageError
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

_KEEPS_MTIME = (Reason.IGNORED, Reason.WAS_PRIVATE, Reason.NESTED_GIT)
_NEW_FILE = struct.Struct("=QqII")
_BATCH_SIZE = 2 << 20
_BATCH_FILES = 256

Batch = list[tuple[bytes, Item]]


class Creator:
    """A source gets the current mtime. With `keep_times`, an ignored file gets its recorded one."""

    def __init__(self, ws: Workspace, *, keep_times: bool) -> None:
        self._ws = ws
        self._dated = _KEEPS_MTIME if keep_times else ()

    def file(self, directory: int, name: bytes, item: Item) -> None:
        """Makes a file or link, under a name that is free."""
        times = (item.mtime, item.mtime) if item.reason in self._dated else None
        if item.kind == Kind.SYMLINK:
            if b"\0" in (target := self._ws.read(item)):
                raise DamageError("a manifest has a file where it says that there is a link")
            os.symlink(target, name, dir_fd=directory)
            if times:
                os.utime(name, ns=times, dir_fd=directory, follow_symlinks=False)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        try:
            for chunk in self._ws.chunks(item):
                files.write_all(fd, chunk)
            os.fchmod(fd, item.mode)
            if times:
                os.utime(fd, ns=times)
        finally:
            os.close(fd)

    def tree(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> None:
        """Fills an empty directory that is ours alone, so that paths in it can be trusted. Parents come first."""

        def write(batch: tuple[bytes, bytes, bytes]) -> None:
            names, rows, data = batch
            described = ffi.from_buffer("ckpt_new_file[]", rows)
            if error := lib.ckpt_write_files(top, names, described, len(described), data):
                raise OSError(error, os.strerror(error))

        list(threads.in_order(write, map(self._packed, self._batches(top, contents))))
        for path, item in reversed(contents):
            if item.kind == Kind.DIRECTORY:
                os.chmod(path, item.mode, dir_fd=top)

    def _packed(self, batch: Batch) -> tuple[bytes, bytes, bytes]:
        """Names, descriptions and content, as the C core takes them."""
        rows = [_NEW_FILE.pack(item.size, item.mtime, item.mode, item.reason in self._dated) for _, item in batch]
        data = self._ws.read_many([item for _, item in batch])
        return b"\0".join([path for path, _ in batch]), b"".join(rows), b"".join(data)

    def _batches(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> Iterator[Batch]:
        """Small files, a batch at a time. The rest is made on the way."""
        batch: Batch = []
        size = 0
        for done, (path, item) in enumerate(contents):
            if item.kind == Kind.DIRECTORY:
                os.mkdir(path, 0o700, dir_fd=top)
            elif item.kind == Kind.SYMLINK or item.size > LARGE:
                self.file(top, path, item)
            else:
                batch.append((path, item))
                size += item.size
            if size >= _BATCH_SIZE or len(batch) >= _BATCH_FILES:
                self._ws.progress("Restoring", done, len(contents))
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
