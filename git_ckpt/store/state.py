"""A state: everything that one checkpoint holds, as a small document in the vault."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.head import Head
from git_ckpt.git.index import Index
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.store.vault import Vault

FORMAT = 1
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_EXTRA = re.compile(rb"[A-Za-z] [0-7]{6} [0-9a-f]{40,64} [0-3]\t[^\0]+\0")


class StoredIndex(NamedTuple):
    tree: str
    extras: str  # the hex hash of a blob in the vault; empty if there are none

    @classmethod
    def store(cls, vault: Vault, index: Index) -> "StoredIndex":
        return cls(index.tree, vault.put(index.extras).hex() if index.extras else "")

    def load(self, vault: Vault) -> Index:
        extras = vault.read(bytes.fromhex(self.extras)) if self.extras else b""
        if _EXTRA.sub(b"", extras):
            raise DamageError(f"index {self.extras[:12]} is malformed")
        return Index(self.tree, extras)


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
            state = cls(
                bytes.fromhex(document["manifest"]),
                Head(*document["head"]),
                StoredIndex(*document["index"]),
                document["operation"],
                {as_bytes(path): head for path, head in document["nested"].items()},
                frozenset(map(as_bytes, document["unsettled"])),
                tuple(map(as_bytes, document.get("included", ()))),
            )
            if state._is_well_formed():
                return state
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise DamageError(f"state {hash.hex()[:12]} is malformed")

    def _is_well_formed(self) -> bool:
        """Its ids and its branch become arguments of git's."""
        (commit, branch), (tree, extras) = self.head, self.staged
        return (
            len(self.manifest) == 32
            and all(_ID.fullmatch(each) for each in (tree, extras or tree, commit or tree))
            and (branch.startswith("refs/") if branch is not None else commit is not None)
            and all(isinstance(each, str) for each in (extras, self.operation, *self.nested.values()))
        )
