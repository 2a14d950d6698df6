"""One directory of a manifest, as bytes. docs/formats.md gives the layout."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap
from typing import cast

from git_ckpt.errors import DamageError
from git_ckpt.native import lib, output
from git_ckpt.store.items import DIRECTORY, Item, Kind, Reason, Tier, as_item

_MAGIC = b"CKN1"
_HEADER = struct.Struct("<4sI9q")
_RECORD = struct.Struct("<BBHqq32s32s")
# By offset in a record: the kind, the reason, and the highest bytes of the mode and the size.
_VALID_BYTES = ((0, bytes(Kind)), (1, bytes(Reason)), (3, bytes(range(0o20))), (11, bytes(range(128))))

Edits = Mapping[bytes, Item | None]  # None removes
Difference = tuple[bytes, Item | None, Item | None]


class Node:
    """One directory's items, sorted by name."""

    __slots__ = ("data", "names", "sums")

    def __init__(self, data: bytes) -> None:
        if lib.ckpt_manifest_check(data, len(data)):
            raise DamageError("a manifest is malformed, or holds a name that leaves its directory")
        _, count, *self.sums = _HEADER.unpack_from(data)
        self.data = data
        self.names = data[_HEADER.size + count * _RECORD.size :].split(b"\0")[:-1]
        records = data[_HEADER.size : _HEADER.size + count * _RECORD.size]
        if any(records[offset :: _RECORD.size].translate(None, valid) for offset, valid in _VALID_BYTES):
            raise DamageError("a manifest holds an impossible kind, reason, mode or size")
        if (git := self.get(b".git")) and git.tier == Tier.GIT:
            raise DamageError("a manifest holds a '.git' that is not a nested repository's")

    def at(self, position: int) -> Item:
        return as_item(_RECORD.unpack_from(self.data, _HEADER.size + position * _RECORD.size))

    def get(self, name: bytes) -> Item | None:
        position = bisect_left(self.names, name)
        return self.at(position) if position < len(self.names) and self.names[position] == name else None

    def records(self) -> memoryview:
        return memoryview(self.data)[_HEADER.size : _HEADER.size + len(self.names) * _RECORD.size]

    def items(self) -> Iterator[tuple[bytes, Item]]:
        return zip(self.names, map(as_item, _RECORD.iter_unpack(self.records())), strict=True)

    def directories(self) -> list[tuple[bytes, Item]]:
        kinds = self.records()[:: _RECORD.size].tobytes()
        return [(self.names[at], self.at(at)) for at, kind in enumerate(kinds) if kind == DIRECTORY]

    def edited(self, edits: Edits, sums: Iterable[int]) -> bytes:
        """The data of a node that has some names changed."""
        if self.names:
            names, records = self._spliced(edits)
        else:
            names = sorted([name for name, item in edits.items() if item])
            records = b"".join(starmap(_RECORD.pack, cast("Iterable[Item]", map(edits.__getitem__, names))))
        return b"".join((_HEADER.pack(_MAGIC, len(names), *sums), records, b"\0".join([*names, b""])))

    def _spliced(self, edits: Edits) -> tuple[list[bytes], bytes]:
        names, records = self.names.copy(), bytearray(self.records())
        for name, item in sorted(edits.items()):
            position = bisect_left(names, name)
            start = end = position * _RECORD.size
            if position < len(names) and names[position] == name:
                end += _RECORD.size
                del names[position]
            if item:
                names.insert(position, name)
            records[start:end] = _RECORD.pack(*item) if item else b""
        return names, bytes(records)

    def compare(self, new: "Node") -> list[Difference]:
        """The names whose items differ."""
        if not self.names:
            return [(name, None, item) for name, item in new.items()]
        pairs = output(lib.ckpt_manifest_diff, self.data, len(self.data), new.data, len(new.data))
        return [
            (self.names[i] if i >= 0 else new.names[j], self.at(i) if i >= 0 else None, new.at(j) if j >= 0 else None)
            for i, j in struct.iter_unpack("=ii", pairs)
        ]


EMPTY_NODE = Node(_HEADER.pack(_MAGIC, 0, *[0] * 9))
