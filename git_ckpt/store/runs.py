"""Runs: consecutive blobs that are compressed together, which shrinks small and similar ones far more than one by one.

A run holds no hashes, since they would not compress. They can be worked out again from the content.
"""

import struct
import sys
from collections.abc import Sequence
from itertools import accumulate
from types import ModuleType
from typing import NamedTuple

from git_ckpt.errors import DamageError

_LEVEL = 6
_MOST_PLAIN = 1 << 28  # no real run comes near this size
_IS_LIST = 1 << 31  # added to a member's size


class Member(NamedTuple):
    name: bytes
    data: bytes
    is_list: bool


class Run(NamedTuple):
    compressed: bytes
    members: list[tuple[bytes, int, int]]  # each one's name, and its offset and size once decompressed


def _zstd() -> ModuleType:
    """Most commands read nothing that is compressed, and need not load it."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compress(members: Sequence[Member]) -> Run:
    sizes = [len(each.data) + _IS_LIST * each.is_list for each in members]
    table = struct.pack(f"<{1 + len(sizes)}I", len(sizes), *sizes)
    plain = b"".join([table, *(each.data for each in members)])
    places = zip(members, contents(plain), strict=True)
    return Run(_zstd().compress(plain, _LEVEL), [(each.name, offset, size) for each, (offset, size, _) in places])


def decompress(compressed: bytes | memoryview) -> bytes:
    zstd = _zstd()
    try:
        plain: bytes = zstd.ZstdDecompressor().decompress(compressed, _MOST_PLAIN)
    except zstd.ZstdError:
        raise DamageError("a run of compressed blobs in the vault is corrupt") from None
    return plain


def contents(plain: bytes) -> list[tuple[int, int, bool]]:
    """The offset and size of each blob in a decompressed run, and whether it is a list."""
    try:
        (count,) = struct.unpack_from("<I", plain)
        table = struct.unpack_from(f"<{count}I", plain, 4)
    except struct.error:
        raise DamageError("a run of compressed blobs in the vault is corrupt") from None
    sizes = [each % _IS_LIST for each in table]
    offsets = accumulate(sizes, initial=4 + 4 * count)
    return list(zip(offsets, sizes, [each >= _IS_LIST for each in table], strict=False))
