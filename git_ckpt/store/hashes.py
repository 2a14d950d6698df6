"""BLAKE3, by which all content is named and checked."""

from collections.abc import Iterable, Iterator

from blake3 import blake3

from git_ckpt.errors import DamageError


def hash_of(data: bytes | memoryview) -> bytes:
    return blake3(data).digest()


def measure(chunks: Iterable[bytes]) -> tuple[bytes, int]:
    """The hash and the size of content that may be too large to hold."""
    hasher, size = blake3(), 0
    for chunk in chunks:
        hasher.update(chunk)
        size += len(chunk)
    return hasher.digest(), size


def verified(chunks: Iterable[bytes], hash: bytes, message: str) -> Iterator[bytes]:
    """Passes the chunks on, and raises DamageError after the last if their hash is wrong. Use none before then."""
    hasher = blake3()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if hasher.digest() != hash:
        raise DamageError(message)


def is_whole(chunks: Iterable[bytes], hash: bytes) -> bool:
    try:
        return measure(chunks)[0] == hash
    except DamageError:
        return False
