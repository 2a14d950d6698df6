"""Reads and hashes files: small ones in batches on threads, the rest as streams."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from stat import S_ISLNK, S_ISREG
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from blake3 import blake3

from git_ckpt.platform import files, threads
from git_ckpt.scan import batches
from git_ckpt.scan.table import Stat

if TYPE_CHECKING:
    from hashlib import _Hash

GitHash = Callable[[bytes], "_Hash"]
Feed = Callable[[bytes], None]
Result = TypeVar("Result")

_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # a FIFO may have taken a file's place
_BLOCK = 256 << 10  # stays in the processor's cache between being read and being hashed


class Earlier(NamedTuple):
    """An earlier version of a large file. If the file has only grown since, it need not all be read again."""

    hash: bytes
    size: int
    resume_at: int  # an offset in it


class Resumption(NamedTuple):
    offset: int
    hasher: blake3  # it has had the bytes before the offset, which are the earlier version's


class Request(NamedTuple):
    path: bytes
    stat: Stat
    wants_oid: bool
    known: bytes | None = None  # no oid is worked out for content with this hash
    earlier: Earlier | None = None


class Content(NamedTuple):
    stat: Stat
    hash: bytes
    oid: bytes  # empty if it was not wanted
    data: bytes | memoryview | None  # None if it was too large to hold
    is_stable: bool = True  # False if the file changed while it was being read
    resumption: Resumption | None = None  # only if it begins with all of the earlier version


def blob_id(git_hash: GitHash, data: bytes | memoryview) -> bytes:
    hasher = git_hash(b"blob %d\0" % len(data))
    hasher.update(data)
    return hasher.digest()


class Reader:
    """Content of more than `most_held` bytes is streamed, and never held in memory."""

    def __init__(self, root_fd: int, git_hash: GitHash, most_held: int) -> None:
        self._root_fd = root_fd
        self._git_hash = git_hash
        self._most_held = most_held

    def read_all(self, requests: Sequence[Request]) -> Iterator[Content | None]:
        """Each request's content, in order. None for a link, or a file that failed or changed: use `read` then."""
        for contents in _by_batch(self._read_batch, requests):
            yield from contents

    def hash_all(self, requests: Sequence[Request]) -> Iterator[tuple[bytes, bytes] | None]:
        """Each small file's hash and blob id, in order. None if it failed or no longer has its stat."""
        for digests in _by_batch(self._hash_batch, requests):
            yield from digests

    def _hash_batch(self, batch: Sequence[Request]) -> list[tuple[bytes, bytes] | None]:
        return [(content.hash, content.oid) if content else None for content in self._read_batch(batch)]

    def _read_batch(self, batch: Sequence[Request]) -> Iterable[Content | None]:
        if batch[0].stat.size > self._most_held:
            with suppress(OSError):
                return [content if (content := self.read(batch[0])).is_stable else None]
            return [None]
        found = batches.read(self._root_fd, [request.path for request in batch], [request.stat for request in batch])
        # A generator, so that the caller's thread hashes them. Threads that hash tiny files only fight over the GIL.
        return (
            None if data is None else self._hashed(request, request.stat, data)
            for request, data in zip(batch, found, strict=True)
        )

    def _hashed(self, request: Request, stat: Stat, data: bytes | memoryview) -> Content:
        hash = blake3(data).digest()
        oid = blob_id(self._git_hash, data) if request.wants_oid and hash != request.known else b""
        return Content(stat, hash, oid, data)

    def read(self, request: Request, feed: Feed | None = None) -> Content:
        """Reads one file or link as it is now. A file too large to hold is given to `feed`, a piece at a time.

        Raises FileNotFoundError if the path is gone, or has become something that has no content.
        """
        stat = Stat.of(os.lstat(request.path, dir_fd=self._root_fd))
        if S_ISLNK(stat.mode):
            target = os.readlink(request.path, dir_fd=self._root_fd)
            return self._hashed(request, stat._replace(size=len(target)), target)
        if S_ISREG(stat.mode):
            fd = os.open(request.path, _OPEN_FLAGS, dir_fd=self._root_fd)
            try:
                stat = Stat.of(os.fstat(fd))
                if S_ISREG(stat.mode):
                    content = self._read_open(request, fd, stat, feed)
                    return content._replace(is_stable=content.stat.same(Stat.of(os.fstat(fd))))
            finally:
                os.close(fd)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), request.path)

    def starts_with(self, path: bytes, size: int, hash: bytes) -> bool:
        """Whether the first `size` bytes of a file have this hash."""
        hasher = blake3()
        with suppress(OSError):
            fd = os.open(path, _OPEN_FLAGS, dir_fd=self._root_fd)
            try:
                for chunk in _chunks(fd, size):
                    hasher.update(chunk)
            finally:
                os.close(fd)
        return hasher.digest() == hash

    def read_rest(self, path: bytes, resumption: Resumption, size: int, feed: Feed) -> bytes:
        """Feeds a file's bytes from where `resumption` left off up to `size`. Returns the hash of them all."""
        hasher = resumption.hasher.copy()
        try:
            fd = os.open(path, _OPEN_FLAGS, dir_fd=self._root_fd)
        except OSError:
            return b""
        try:
            if S_ISREG(os.fstat(fd).st_mode):
                for chunk in _chunks(fd, size, resumption.offset):
                    hasher.update(chunk)
                    feed(chunk)
        finally:
            os.close(fd)
        return hasher.digest()

    def _read_open(self, request: Request, fd: int, stat: Stat, feed: Feed | None) -> Content:
        if stat.size <= self._most_held:
            data = b"".join(_chunks(fd, stat.size))
            return self._hashed(request, stat._replace(size=len(data)), data)

        hasher, size = blake3(), 0
        git_hasher = self._git_hash(b"blob %d\0" % stat.size) if request.wants_oid else None

        def read_up_to(end: int) -> None:
            nonlocal size
            for chunk in _chunks(fd, end, size, files.CHUNK if feed else _BLOCK):
                size += len(chunk)
                hasher.update(chunk)
                if git_hasher:
                    git_hasher.update(chunk)
                if feed:
                    feed(chunk)

        resumption = None
        if (earlier := request.earlier) and earlier.size < stat.size:
            read_up_to(earlier.resume_at)
            candidate = Resumption(size, hasher.copy())
            read_up_to(earlier.size)
            if hasher.digest() == earlier.hash and candidate.offset == earlier.resume_at:
                resumption = candidate
        read_up_to(stat.size)
        # A blob's id depends on its size, so a file that shrank meanwhile has none.
        oid = git_hasher.digest() if git_hasher and size == stat.size else b""
        return Content(stat._replace(size=size), hasher.digest(), oid, None, resumption=resumption)


def _chunks(fd: int, end: int, start: int = 0, most: int = files.CHUNK) -> Iterator[bytes]:
    while start < end and (chunk := os.pread(fd, min(most, end - start), start)):
        start += len(chunk)
        yield chunk


def _by_batch(work: Callable[[Sequence[Request]], Result], requests: Sequence[Request]) -> Iterator[Result]:
    """Does the work for each batch of the requests, on threads if there are several."""
    parts = [requests[part] for part in batches.split([request.stat.size for request in requests])]
    return threads.in_order(work, parts) if len(parts) > 1 else map(work, parts)
