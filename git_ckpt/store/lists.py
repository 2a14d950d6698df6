"""Lists of parts. A blob that is split is stored as one: its content is that of its parts, end to end.

A part is any blob, so lists make a tree. The root is named by the hash of the whole content, like every other blob.
A list inside the tree is named by its parts, so that no byte has to be hashed again for each level.
"""

import struct
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

from blake3 import blake3

from git_ckpt.errors import DamageError
from git_ckpt.store.hashes import hash_of

MOST_PARTS = 64
_PART = struct.Struct("<32sQ")
_NAME_SIZE = 32
_CHECK_SIZE = 8
_CONTEXT = "git ckpt list of parts 1"  # keeps the names of inner lists apart from the hashes of content


class Part(NamedTuple):
    hash: bytes
    size: int  # of its content


def name_for(parts: Iterable[Part]) -> bytes:
    """The name of a list that is inside a tree."""
    return blake3(b"".join(starmap(_PART.pack, parts)), derive_key_context=_CONTEXT).digest()


def encode(name: bytes, parts: Iterable[Part]) -> bytes:
    body = name + b"".join(starmap(_PART.pack, parts))
    return body + hash_of(body)[:_CHECK_SIZE]


def name_in(data: bytes | memoryview) -> bytes:
    return bytes(data[:_NAME_SIZE])


def decode(name: bytes, data: bytes) -> list[Part]:
    body, check = data[:-_CHECK_SIZE], data[-_CHECK_SIZE:]
    if name_in(body) == name and hash_of(body)[:_CHECK_SIZE] == check and (len(body) - _NAME_SIZE) % _PART.size == 0:
        parts = list(starmap(Part, _PART.iter_unpack(body[_NAME_SIZE:])))
        # So each part is smaller than the whole, and no list can contain itself.
        if 1 < len(parts) <= MOST_PARTS and all(part.size for part in parts) and size_of(parts) < 1 << 63:
            return parts
    raise DamageError(f"blob {name.hex()[:12]} in the vault is corrupt")


def size_of(parts: Iterable[Part]) -> int:
    return sum(part.size for part in parts)
