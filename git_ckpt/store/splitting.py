"""Stores large content in chunks, so that a new version of it costs only the chunks that differ.

Content is cut into *spans* of 1 MiB, and those into chunks. A span that the vault has is passed over with one look-up.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from git_ckpt.store import lists
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.lists import MOST_PARTS, Part
from git_ckpt.store.packs import Bytes

if TYPE_CHECKING:
    from git_ckpt.store.vault import Vault

MOST_WHOLE = 64 << 10  # content over this size is split
SPAN = 1 << 20
_SMALLEST_CHUNK = 16 << 10
# Chunks are four times as large after each of these offsets. That bounds the rows, and the memory, of a huge file.
_GROWTH = (256 << 20, 1 << 30, 4 << 30)
_FEWEST_PARTS, _USUAL_PARTS = 4, 16  # in a list of lists


class Splitter:
    """Is fed one blob's content, in pieces of any size. `spans` are stored already, and something follows."""

    def __init__(self, vault: "Vault", spans: Sequence[Part] = ()) -> None:
        self._vault = vault
        self.spans = list(spans)
        self._rest: Bytes = b""  # up to a span, which is held until we know whether it is the last

    def feed(self, data: Bytes) -> None:
        if len(self._rest) == SPAN and data:
            self._add_span(self._rest)
            self._rest = b""
        view = memoryview(b"".join((self._rest, data)) if self._rest else data)
        while len(view) > SPAN:
            self._add_span(view[:SPAN])
            view = view[SPAN:]
        self._rest = view

    def finish(self, hash: bytes) -> None:
        """`hash` is that of the whole content. The last span has small chunks, since that is where a log grows."""
        chunks = _cut(self._rest, _SMALLEST_CHUNK)
        if self.spans and chunks:
            _add_tree(self._vault, hash, [*self.spans, _add_inner(self._vault, chunks)])
        else:
            add_pieces(self._vault, hash, chunks)

    def _add_span(self, data: Bytes) -> None:
        offset = len(self.spans) * SPAN
        chunk_size = _SMALLEST_CHUNK * 4 ** sum(offset >= each for each in _GROWTH)
        self.spans.append(_add_inner(self._vault, _cut(data, chunk_size)))


def _cut(data: Bytes, size: int) -> list[Bytes]:
    view = memoryview(data)
    return [view[start : start + size] for start in range(0, len(view), size)]


def _add_inner(vault: "Vault", chunks: Sequence[Bytes]) -> Part:
    parts = [Part(hash_of(chunk), len(chunk)) for chunk in chunks]
    if len(parts) == 1 or not vault.has(lists.name_for(parts)):
        for part, chunk in zip(parts, chunks, strict=True):
            vault.add_whole(part.hash, chunk)
    return _add_group(vault, parts)


def _add_group(vault: "Vault", parts: Sequence[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    name = lists.name_for(parts)
    vault.add_list(name, parts)
    return Part(name, lists.size_of(parts))


def add_pieces(vault: "Vault", hash: bytes, pieces: Sequence[Bytes]) -> None:
    """Stores a blob in pieces that the caller has cut."""
    if len(pieces) < 2:
        vault.add_whole(hash, b"".join(pieces))
        return
    parts = [Part(hash_of(piece), len(piece)) for piece in pieces]
    for part, piece in zip(parts, pieces, strict=True):
        vault.add_whole(part.hash, piece)
    _add_tree(vault, hash, parts)


def _add_tree(vault: "Vault", hash: bytes, parts: Sequence[Part]) -> None:
    while len(parts) > MOST_PARTS:
        parts = [_add_group(vault, group) for group in _groups(parts)]
    vault.add_list(hash, parts)


def _groups(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """A group ends where a part's hash says so. Then a part that comes or goes does not shift the later groups."""
    group: list[Part] = []
    for part in parts:
        group.append(part)
        if len(group) == MOST_PARTS or (len(group) >= _FEWEST_PARTS and part.hash[0] % _USUAL_PARTS == 0):
            yield group
            group = []
    if group:
        yield group


def start_of_last_span(size: int) -> int:
    return max(size - 1, 0) // SPAN * SPAN


def leading_spans(vault: "Vault", blob: Part) -> list[Part]:
    """All but the last span of a blob, which a longer version would have too. Empty if it is not stored in spans."""
    spans: list[Part] = []
    pending = [blob]
    while pending and len(spans) * SPAN < start_of_last_span(blob.size):
        part = pending.pop()
        if part.size == SPAN:
            spans.append(part)
        elif part.size > SPAN and (inside := vault.parts(part.hash)):
            pending += reversed(inside)
        else:
            return []
    return spans if len(spans) * SPAN == start_of_last_span(blob.size) else []


class Trees:
    """Finds the parts of many blobs, without a look-up for each one that has none."""

    def __init__(self, vault: "Vault") -> None:
        self._vault = vault
        self._lists = vault.lists()

    def with_parts(self, hashes: Iterable[bytes], among: set[bytes]) -> set[bytes]:
        """Some blobs and their parts at every depth. What is not `among` those given is left out, with its parts."""
        found = among.intersection(hashes)
        pending = [hash for hash in found if hash in self._lists]
        while pending:
            for hash, _ in self._vault.parts(pending.pop()):
                if hash in among and hash not in found:
                    found.add(hash)
                    if hash in self._lists:
                        pending.append(hash)
        return found

    def parts_of_new_lists(self) -> set[bytes]:
        """Of the lists stored since the last look. Even if nothing refers to such a list, its parts must stay."""
        before, self._lists = self._lists, self._vault.lists()
        return {part.hash for name, _ in self._lists.items() - before.items() for part in self._vault.parts(name)}
