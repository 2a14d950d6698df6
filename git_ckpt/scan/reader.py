"""Reads and hashes files: small ones in batches on threads, the rest as streams."""

import errno
import fcntl
import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from stat import S_ISLNK, S_ISREG
from typing import NamedTuple

from blake3 import blake3

from git_ckpt import files
from git_ckpt._native import ffi, lib
from git_ckpt.scan.table import STAT, THREADS, Stat

_BATCH_SIZE = 2 << 20
_BATCH_FILES = 256
_CHUNK = 1 << 20
_FICLONE = 0x40049409


class Request(NamedTuple):
    path: bytes
    stat: Stat
    wants_oid: bool
    known: bytes | None = None  # no oid is worked out for content with this hash


class Content(NamedTuple):
    stat: Stat
    hash: bytes
    oid: bytes  # empty if it was not wanted
    data: bytes | memoryview | None  # None if it was too large to hold
    is_stable: bool = True


class Reader:
    def __init__(self, root_fd: int, object_format: str, most_held: int) -> None:
        self._root_fd = root_fd
        self._git_hash: Callable[[bytes], hashlib._Hash] = getattr(hashlib, object_format)
        self._most_held = most_held

    def read_all(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Content | None]]:
        """Each request in order, with its content if a batch could read it. For the rest there is `read`."""
        batches = list(self._batches(requests))
        if len(batches) < 3:
            for batch in batches:
                yield from self._read_batch(batch)
            return

        from concurrent.futures import Future, ThreadPoolExecutor

        with ThreadPoolExecutor(THREADS) as pool:
            ahead: deque[Future[list[tuple[Request, Content | None]]]] = deque()
            for batch in batches:
                ahead.append(pool.submit(self._read_batch, batch))
                if len(ahead) > THREADS + 1:
                    yield from ahead.popleft().result()
            while ahead:
                yield from ahead.popleft().result()

    def _fits(self, stat: Stat) -> bool:
        return S_ISREG(stat.mode) and stat.size <= self._most_held

    def _batches(self, requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
        start = size = 0
        for end, request in enumerate(requests, 1):
            size += request.stat.size
            if size >= _BATCH_SIZE or end - start >= _BATCH_FILES or end == len(requests):
                yield requests[start:end]
                start, size = end, 0

    def _read_batch(self, batch: Sequence[Request]) -> list[tuple[Request, Content | None]]:
        small = [request for request in batch if self._fits(request.stat)]
        offsets = [0, *accumulate(request.stat.size for request in small)]
        buffer, errors = bytearray(offsets[-1]), ffi.new("int[]", len(small))
        lib.ckpt_read_files(
            self._root_fd,
            b"\0".join([request.path for request in small]),
            ffi.from_buffer("ckpt_stat[]", b"".join([STAT.pack(*request.stat) for request in small])),
            len(small),
            ffi.from_buffer(buffer),
            errors,
        )
        view = memoryview(buffer)
        contents = {
            request.path: self._hashed(request, request.stat, view[start:end])
            for request, error, start, end in zip(small, errors, offsets, offsets[1:], strict=False)
            if not error
        }
        return [(request, contents.get(request.path)) for request in batch]

    def _hashed(self, request: Request, stat: Stat, data: bytes | memoryview) -> Content:
        hash, oid = blake3(data).digest(), b""
        if request.wants_oid and hash != request.known:
            hasher = self._git_hash(b"blob %d\0" % len(data))
            hasher.update(data)
            oid = hasher.digest()
        return Content(stat, hash, oid, data)

    def read(self, request: Request, copy_to: int | None = None) -> Content:
        """Reads one file or link as it is now. A file too large to hold is copied to `copy_to`.

        Raises FileNotFoundError if the path is gone, or has become something that has no content.
        """
        stat = Stat.of(os.lstat(request.path, dir_fd=self._root_fd))
        if S_ISLNK(stat.mode):
            target = os.readlink(request.path, dir_fd=self._root_fd)
            return self._hashed(request, stat._replace(size=len(target)), target)
        if S_ISREG(stat.mode):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            fd = os.open(request.path, flags, dir_fd=self._root_fd)
            try:
                stat = Stat.of(os.fstat(fd))
                if S_ISREG(stat.mode):
                    content = self._read_open(request, fd, stat, copy_to)
                    return content._replace(is_stable=content.stat.same(Stat.of(os.fstat(fd))))
            finally:
                os.close(fd)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), request.path)

    def _read_open(self, request: Request, fd: int, stat: Stat, copy_to: int | None) -> Content:
        if stat.size <= self._most_held:
            data = b"".join(_chunks(fd, stat.size))
            return self._hashed(request, stat._replace(size=len(data)), data)

        if copy_to is not None and _clone(fd, copy_to):
            fd, copy_to = copy_to, None
            stat = stat._replace(size=os.fstat(fd).st_size)
        hasher, size = blake3(), 0
        git_hasher = self._git_hash(b"blob %d\0" % stat.size) if request.wants_oid else None
        for chunk in _chunks(fd, stat.size):
            size += len(chunk)
            hasher.update(chunk)
            if git_hasher:
                git_hasher.update(chunk)
            if copy_to is not None:
                files.write_all(copy_to, chunk)
        # A blob's id depends on its size, so a file that shrank meanwhile has none.
        oid = git_hasher.digest() if git_hasher and size == stat.size else b""
        return Content(stat._replace(size=size), hasher.digest(), oid, None)


def _chunks(fd: int, size: int) -> Iterator[bytes]:
    done = 0
    while done < size and (chunk := os.pread(fd, min(_CHUNK, size - done), done)):
        done += len(chunk)
        yield chunk


def _clone(source: int, target: int) -> bool:
    """Shares a file's blocks, where the file system can."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    return False
