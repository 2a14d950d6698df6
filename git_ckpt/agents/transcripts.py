"""Keeps a growing transcript in the vault, at the cost of what was added.

A stored transcript is a list blob: the list that it goes on from, if any, then its new pieces.
"""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from git_ckpt.agents.events import Json, table
from git_ckpt.capture.retention import BLOB_LIST
from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.platform.files import CHUNK
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.vault import Vault

_PIECE = b"ckpt-transcript 1\n"
_SAMPLE = 4096
_TAIL = 1 << 20  # bytes


class Stored(NamedTuple):
    hash: str = ""
    size: int = 0
    # What the file was like, to tell whether it has only grown since.
    inode: int = 0
    mtime: int = 0
    sample: str = ""


def append(vault: Vault, stored: Stored, pieces: Iterable[bytes]) -> Stored:
    hashes = []
    size = stored.size
    for piece in filter(None, pieces):
        hashes.append(vault.put(_PIECE + piece).hex())
        size += len(piece)
    if not hashes:
        return stored
    listed = "".join(f"{each}\n" for each in (stored.hash, *hashes) if each)
    return Stored(vault.put(BLOB_LIST + listed.encode()).hex(), size)


def is_kept(vault: Vault, stored: Stored) -> bool:
    """gc keeps a list together with all that it names, or not at all."""
    return bool(stored.hash) and vault.has(bytes.fromhex(stored.hash))


@contextmanager
def opened(path: str) -> Iterator[int | None]:
    """A descriptor, or None unless the path is a regular file that can be read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        yield None
        return
    try:
        yield fd if stat.S_ISREG(os.fstat(fd).st_mode) else None
    finally:
        os.close(fd)


def newest_records(path: str) -> Iterator[tuple[int, Json]]:
    """Newest first: the records near the end of a transcript file, each with its position."""
    with opened(path) as fd:
        if fd is None:
            return
        start = max(os.fstat(fd).st_size - _TAIL, 0)
        tail = os.pread(fd, _TAIL, start)
    end = tail.rfind(b"\n")
    while end > 0:
        begin = tail.rfind(b"\n", 0, end) + 1
        with suppress(ValueError, RecursionError):
            yield start + begin, table(json.loads(tail[begin:end]))
        end = begin - 1


def _sample(fd: int, size: int) -> str:
    """Hashes both ends of the file's first `size` bytes, one of which a rewrite would almost surely change."""
    length = min(size, _SAMPLE)
    return hash_of(os.pread(fd, length, 0) + os.pread(fd, length, size - length)).hex()[:32]


def catch_up(vault: Vault, stored: Stored, path: str, most: int) -> Stored:
    """Stores what a file has gained, or all of it if it was rewritten. One of over `most` bytes is not stored."""
    with opened(path) as fd:
        if fd is None:
            return stored
        now = os.fstat(fd)
        if (now.st_ino, now.st_size, now.st_mtime_ns) == (stored.inode, stored.size, stored.mtime):
            return stored
        if now.st_size > most:
            return Stored()
        if now.st_ino != stored.inode or now.st_size <= stored.size or _sample(fd, stored.size) != stored.sample:
            stored = Stored()
        pieces = (os.pread(fd, min(CHUNK, now.st_size - at), at) for at in range(stored.size, now.st_size, CHUNK))
        stored = append(vault, stored, pieces)
        return stored._replace(inode=now.st_ino, mtime=now.st_mtime_ns, sample=_sample(fd, stored.size))


def read(vault: Vault, hash: str) -> bytes:
    pieces = []
    pending = [hash]
    while pending:
        blob = vault.read(bytes.fromhex(pending.pop()))
        if blob.startswith(_PIECE):
            pieces.append(blob[len(_PIECE) :])
        elif blob.startswith(BLOB_LIST):
            pending += reversed(blob[len(BLOB_LIST) :].decode().split())
        elif blob.startswith((b"ckpt-transcript ", b"ckpt-blobs ")):
            raise NewerFormatError("the stored conversation", blob.split()[1].decode(errors="replace"))
        else:
            raise DamageError("a stored conversation names a blob that is no part of one")
    return b"".join(pieces)
