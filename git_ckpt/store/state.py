"""A state: everything that one checkpoint holds, as a small document in the vault."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.head import NO_HEAD, Head
from git_ckpt.git.index import Index
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.store.vault import Vault

FORMAT = 2
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ABBREVIATED_ID = re.compile(r"[0-9a-f]{7,64}")
_EXTRA = re.compile(rb"[A-Za-z] [0-7]{6} [0-9a-f]{40,64} [0-3]\t[^\0]+\0")


class StoredIndex(NamedTuple):
    """git's index, as a tree and the entries or flags that a tree cannot hold."""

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
    operation: str  # the name of the merge or rebase in progress, and the ids that identify it
    nested: Mapping[bytes, Head]  # each nested repository's
    unsettled: frozenset[bytes]  # paths that changed while they were being captured: see unsettled.py
    included: tuple[bytes, ...] = ()  # the roots that it covers beyond the workspace
    git: bytes | None = None  # the hash of its GitState. None means not known, never that there were no refs.

    @property
    def borrowed(self) -> tuple[Head, StoredIndex, bytes | None]:
        """The parts that name objects of git's, which git may prune until the checkpoint is published."""
        return self.head, self.staged, self.git

    def store(self, vault: Vault) -> bytes:
        document = {
            "format": FORMAT,
            "manifest": self.manifest.hex(),
            "head": self.head,
            "index": self.staged,
            "operation": self.operation,
            "nested": {as_text(path): head for path, head in self.nested.items()},
            "unsettled": sorted(map(as_text, self.unsettled)),
            "git": self.git.hex() if self.git else None,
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
                {as_bytes(path): _nested_head(head) for path, head in document["nested"].items()},
                frozenset(map(as_bytes, document["unsettled"])),
                tuple(map(as_bytes, document.get("included", ()))),
                bytes.fromhex(document["git"]) if document.get("git") else None,
            )
            if state._is_well_formed():
                return state
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise DamageError(f"state {hash.hex()[:12]} is malformed")

    def _is_well_formed(self) -> bool:
        """Its ids and its branch will be passed to git as arguments, so they must be nothing else."""
        commit, branch = self.head
        tree, extras = self.staged
        return (
            len(self.manifest) == 32
            and all(_ID.fullmatch(each) for each in (tree, extras or tree, commit or tree))
            and (branch.startswith("refs/") if branch is not None else commit is not None)
            and all(isinstance(each, str) for each in (extras, self.operation))
            and all(_ABBREVIATED_ID.fullmatch(head.commit) for head in self.nested.values() if head.commit)
            and all(head.branch.startswith("refs/") for head in self.nested.values() if head.branch is not None)
        )


def _nested_head(stored: str | list[str | None]) -> Head:
    """Format 1 stored a sentence: `main at 1a2b3c4`, `detached at 1a2b3c4` or `main, with no commit`."""
    if not isinstance(stored, str):
        return Head(*stored)
    if not stored:
        return NO_HEAD
    branch, _, commit = stored.removesuffix(", with no commit").partition(" at ")
    return Head(commit or None, None if branch == "detached" else f"refs/heads/{branch}")
