"""A state: everything that one checkpoint holds, as a small document in the vault."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.head import Head
from git_ckpt.git.index import Index
from git_ckpt.store.vault import Vault

FORMAT = 1


class StoredIndex(NamedTuple):
    tree: str
    extras: str  # the hex hash of a blob in the vault; empty if there are none

    @classmethod
    def store(cls, vault: Vault, index: Index) -> "StoredIndex":
        return cls(index.tree, vault.put(index.extras).hex() if index.extras else "")

    def load(self, vault: Vault) -> Index:
        return Index(self.tree, vault.read(bytes.fromhex(self.extras)) if self.extras else b"")


class State(NamedTuple):
    manifest: bytes
    head: Head
    staged: StoredIndex
    operation: str  # the merge or rebase in progress
    nested: Mapping[bytes, str]  # each nested repository's HEAD, in words
    unsettled: frozenset[bytes]  # paths that changed while they were being captured
    included: tuple[bytes, ...] = ()  # the roots that it covers beyond the workspace

    def store(self, vault: Vault) -> bytes:
        document = {
            "format": FORMAT,
            "manifest": self.manifest.hex(),
            "head": self.head,
            "index": self.staged,
            "operation": self.operation,
            "nested": {as_text(path): head for path, head in self.nested.items()},
            "unsettled": sorted(map(as_text, self.unsettled)),
        }
        if self.included:
            document["included"] = list(map(as_text, self.included))
        return vault.put(json.dumps(document, sort_keys=True).encode())

    @classmethod
    def load(cls, vault: Vault, hash: bytes) -> "State":
        try:
            document = json.loads(vault.read(hash))
            if document["format"] > FORMAT:
                raise NewerFormatError("this checkpoint", document["format"])
            return cls(
                bytes.fromhex(document["manifest"]),
                Head(*document["head"]),
                StoredIndex(*document["index"]),
                document["operation"],
                {as_bytes(path): head for path, head in document["nested"].items()},
                frozenset(map(as_bytes, document["unsettled"])),
                tuple(map(as_bytes, document.get("included", ()))),
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DamageError(f"state {hash.hex()[:12]} is malformed") from None


def as_text(data: bytes) -> str:
    """Bytes as JSON can hold them, whatever the locale."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
