"""Makes new files from stored items: one, or a whole directory of them on threads."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence

from git_ckpt import files, threads
from git_ckpt.errors import DamageError
from git_ckpt.native import ffi, lib
from git_ckpt.scan import batches
from git_ckpt.store.items import DIRECTORY, FILE, Item, Kind, Reason
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace

_KEEPS_MTIME = (Reason.IGNORED, Reason.WAS_PRIVATE, Reason.NESTED_GIT)
_NEW_FILE = struct.Struct("=QqII")


class Creator:
    """A source gets the current mtime. With `keep_times`, an ignored file gets its recorded one.

    `at_hand` has some content by its hash, already checked.
    """

    def __init__(self, ws: Workspace, at_hand: Mapping[bytes, bytes], *, keep_times: bool) -> None:
        self._ws = ws
        self._at_hand = at_hand
        self._dated = _KEEPS_MTIME if keep_times else ()

    def file(self, directory: int, name: bytes, item: Item) -> None:
        """Makes a file or link, under a name that is free."""
        times = (item.mtime, item.mtime) if item.reason in self._dated else None
        if item.kind == Kind.SYMLINK:
            if b"\0" in (target := self._ws.blobs.read(item)):
                raise DamageError("a manifest has a file where it says that there is a link")
            os.symlink(target, name, dir_fd=directory)
            if times:
                os.utime(name, ns=times, dir_fd=directory, follow_symlinks=False)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        try:
            for chunk in [self._at_hand[item.hash]] if item.hash in self._at_hand else self._ws.blobs.chunks(item):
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

        list(threads.in_order(write, self._batches(top, contents)))
        for path, item in reversed(contents):
            if item.kind == DIRECTORY:
                os.chmod(path, item.mode, dir_fd=top)

    def _batches(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> Iterator[tuple[bytes, bytes, bytes]]:
        """Small files' names, descriptions and content, as the C core takes them. The rest is made on the way."""
        for part in batches.split([item.size for _, item in contents]):
            self._ws.progress("Restoring", part.start, len(contents))
            names, items = [], []
            for path, item in contents[part]:
                if item.kind == FILE and item.size <= LARGE:
                    names.append(path)
                    items.append(item)
                elif item.kind == DIRECTORY:
                    os.mkdir(path, 0o700, dir_fd=top)
                else:
                    self.file(top, path, item)
            rows = [_NEW_FILE.pack(item.size, item.mtime, item.mode, item.reason in self._dated) for item in items]
            yield b"\0".join(names), b"".join(rows), b"".join(self._content(items))

    def _content(self, items: Sequence[Item]) -> list[bytes]:
        at_hand = self._at_hand
        found = self._ws.blobs.read_many([item for item in items if item.hash not in at_hand])
        content = [at_hand.get(item.hash) or found.get(item.hash) or self._read_alone(item) for item in items]
        if [len(each) for each in content] != [item.size for item in items]:
            raise DamageError("a manifest has the wrong size for a file")
        return content

    def _read_alone(self, item: Item) -> bytes:
        return self._ws.blobs.read(item) if item.size else b""
