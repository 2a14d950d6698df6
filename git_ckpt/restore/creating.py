"""Makes files from stored items: one at a time, or a whole directory of them on threads."""

import os
import stat
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from git_ckpt.errors import DamageError
from git_ckpt.platform import files, ownership, threads
from git_ckpt.platform.native import ffi, lib
from git_ckpt.platform.ownership import Attributes
from git_ckpt.scan import batches
from git_ckpt.store.items import DIRECTORY, FILE, Item, Kind, Reason
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE

_KEEPS_MTIME = (Reason.IGNORED, Reason.WAS_PRIVATE, Reason.NESTED_GIT)
_NEW_FILE = struct.Struct("=QqII")  # ckpt_new_file in native/ckpt.h


class Creator:
    """A source gets the current mtime. With `keep_times`, an ignored file gets its recorded one.

    `at_hand` maps hashes to content that has already been read and checked.
    """

    def __init__(self, store: Store, at_hand: Mapping[bytes, bytes], *, keep_times: bool) -> None:
        self._store = store
        self._at_hand = at_hand
        self._dated_reasons = _KEEPS_MTIME if keep_times else ()

    def file(self, directory: int, name: bytes, item: Item, attributes: Attributes | None = None) -> None:
        """Makes a file or link, under a name that is free."""
        if item.kind == Kind.SYMLINK:
            self._link(directory, name, item, attributes)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        try:
            self._write_content(fd, item)
            if attributes:
                ownership.give(fd, attributes)
            os.fchmod(fd, item.mode)
            if times := self._times(item):
                os.utime(fd, ns=times)
        finally:
            os.close(fd)

    def overwrite(self, directory: int, name: bytes, item: Item) -> None:
        """Writes into the file that is there. Unlike a rename, this can be seen, or left, half done."""
        fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        try:
            self._write_content(fd, item)
            os.ftruncate(fd, item.size)
            with suppress(PermissionError):  # only its owner may do these. Reading it back finds a wrong mode.
                if stat.S_IMODE(os.fstat(fd).st_mode) != item.mode:
                    os.fchmod(fd, item.mode)
                if times := self._times(item):
                    os.utime(fd, ns=times)
        finally:
            os.close(fd)

    def _link(self, directory: int, name: bytes, item: Item, attributes: Attributes | None) -> None:
        target = self._store.blobs.read(item)
        if b"\0" in target:
            raise DamageError("a manifest has a file where it says that there is a link")
        os.symlink(target, name, dir_fd=directory)
        if attributes:
            ownership.give_owner(directory, name, attributes)
        if times := self._times(item):
            os.utime(name, ns=times, dir_fd=directory, follow_symlinks=False)

    def _write_content(self, fd: int, item: Item) -> None:
        chunks = [self._at_hand[item.hash]] if item.hash in self._at_hand else self._store.blobs.chunks(item)
        for chunk in chunks:
            files.write_all(fd, chunk)

    def _times(self, item: Item) -> tuple[int, int] | None:
        return (item.mtime, item.mtime) if item.reason in self._dated_reasons else None

    def tree(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> None:
        """Fills an empty directory, in which nobody else can have put a symlink. `contents` has parents first."""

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
        """Yields small files' names, descriptions and content for the C core. It makes everything else itself."""
        for part in batches.split([item.size for _, item in contents]):
            self._store.progress("Restoring", part.start, len(contents))
            names, items = [], []
            for path, item in contents[part]:
                if item.kind == FILE and item.size <= LARGE:
                    names.append(path)
                    items.append(item)
                elif item.kind == DIRECTORY:
                    os.mkdir(path, 0o700, dir_fd=top)
                else:
                    self.file(top, path, item)
            rows = [
                _NEW_FILE.pack(item.size, item.mtime, item.mode, item.reason in self._dated_reasons) for item in items
            ]
            yield b"\0".join(names), b"".join(rows), b"".join(self._content(items))

    def _content(self, items: Sequence[Item]) -> list[bytes]:
        at_hand = self._at_hand
        found = self._store.blobs.read_many([item for item in items if item.hash not in at_hand])
        content = [at_hand.get(item.hash) or found.get(item.hash) or self._read_alone(item) for item in items]
        if [len(each) for each in content] != [item.size for item in items]:
            raise DamageError("a manifest has the wrong size for a file")
        return content

    def _read_alone(self, item: Item) -> bytes:
        return self._store.blobs.read(item) if item.size else b""
