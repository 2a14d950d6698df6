"""Makes new files from stored items: one, or a whole directory of them on threads."""

import os
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from git_ckpt import files
from git_ckpt._native import ffi, lib
from git_ckpt.errors import DamageError
from git_ckpt.scan.table import THREADS
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from concurrent.futures import Future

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
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(THREADS) as pool:
            writing: deque[Future[int]] = deque()
            for batch in self._batches(top, contents):
                names = b"\0".join([path for path, _ in batch])
                rows = [
                    _NEW_FILE.pack(item.size, item.mtime, item.mode, item.reason in self._dated) for _, item in batch
                ]
                described = ffi.from_buffer("ckpt_new_file[]", b"".join(rows))
                data = b"".join(self._ws.read_many([item for _, item in batch]))
                writing.append(pool.submit(lib.ckpt_write_files, top, names, described, len(batch), data))
                if len(writing) > 2 * THREADS:
                    _check(writing.popleft().result())
            for each in writing:
                _check(each.result())
        for path, item in reversed(contents):
            if item.kind == Kind.DIRECTORY:
                os.chmod(path, item.mode, dir_fd=top)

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


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
