"""How a checkpoint's refs, stash, settings and operation in progress are kept in the vault.

The refs are divided among buckets by a hash of their names, so storing and comparing them costs what changed.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git import state as git_files
from git_ckpt.git.state import RefChange, StashEntry
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.store.vault import Vault

FORMAT = 1
BUCKETS = 64


class GitFile(NamedTuple):
    mode: int  # with the file's type
    hash: str  # of its content or its link's target; empty for a directory

    def read(self, vault: Vault) -> bytes:
        return vault.read(bytes.fromhex(self.hash)) if self.hash else b""


class Targets(NamedTuple):
    """The objects that some refs name. Publishing a checkpoint makes them reachable, so that git keeps them."""

    types: Mapping[str, str] = {}  # the type of each commit, tree or blob, by id
    tags: Mapping[str, str] = {}  # each annotated tag's content, by id: no commit can keep a tag reachable

    def tags_from(self, oid: str) -> list[str]:
        """The annotated tags on the way from an object to what it finally names, which can be none."""
        return [oid, *self.tags_from(tagged_object(self.tags[oid]))] if oid in self.tags else []

    def peeled(self, oid: str) -> str:
        return self.peeled(tagged_object(self.tags[oid])) if oid in self.tags else oid

    def store(self, vault: Vault) -> str:
        return vault.put(json.dumps(self._asdict(), sort_keys=True).encode()).hex()

    @classmethod
    def load(cls, vault: Vault, hashes: Iterable[str]) -> "Targets":
        """All that some stored `Targets` hold between them."""
        types, tags = {}, {}
        for hash in hashes:
            stored = json.loads(vault.read(bytes.fromhex(hash)))
            types.update(stored["types"])
            tags.update(stored["tags"])
        return cls(types, tags)


def tagged_object(tag: str) -> str:
    return tag.partition("\n")[0].removeprefix("object ")


class Bucket(NamedTuple):
    refs: str  # the hash of its sorted `NAME VALUE` lines
    targets: str  # the hash of their Targets


def bucket_of(ref: bytes) -> str:
    return str(zlib.crc32(ref) % BUCKETS)


def store_refs(vault: Vault, lines: Iterable[bytes]) -> str:
    return vault.put(b"\n".join(lines)).hex()


def load_refs(vault: Vault, bucket: Bucket | None) -> dict[str, str]:
    lines = as_text(vault.read(bytes.fromhex(bucket.refs))).split("\n") if bucket else []
    return {name: value for name, _, value in (line.partition(" ") for line in lines)}


class GitState(NamedTuple):
    buckets: Mapping[str, Bucket] = {}
    stash: tuple[StashEntry, ...] = ()  # newest first
    settings: Mapping[str, GitFile] = {}
    operation: Mapping[str, GitFile] = {}  # empty unless one is in progress
    operation_objects: Mapping[str, str] = {}  # the type of each object that the operation's files name, by id

    def store(self, vault: Vault) -> bytes:
        return vault.put(json.dumps({"format": FORMAT, **self._asdict()}, sort_keys=True).encode())

    @classmethod
    def load(cls, vault: Vault, hash: bytes) -> "GitState":
        try:
            document = json.loads(vault.read(hash))
            if document["format"] > FORMAT:
                raise NewerFormatError("this checkpoint's git state", document["format"])
            state = cls(
                {key: Bucket(*bucket) for key, bucket in document["buckets"].items()},
                tuple(StashEntry(*entry) for entry in document["stash"]),
                {name: GitFile(*file) for name, file in document["settings"].items()},
                {name: GitFile(*file) for name, file in document["operation"].items()},
                dict(document["operation_objects"]),
            )
            if not any({"", ".."}.intersection(name.split("/")) for name in (*state.settings, *state.operation)):
                return state
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise DamageError(f"git state {hash.hex()[:12]} is malformed")

    def blobs(self) -> set[bytes]:
        """The hash of every blob that it refers to."""
        hashes = [file.hash for file in (*self.settings.values(), *self.operation.values())]
        hashes += [hash for bucket in self.buckets.values() for hash in bucket]
        return {bytes.fromhex(hash) for hash in hashes if hash}

    def bucket_with(self, ref: str) -> Bucket | None:
        return self.buckets.get(bucket_of(as_bytes(ref)))

    def user_content(self, vault: Vault, name: str) -> bytes:
        """A settings file's content, less what we added to it ourselves."""
        file = self.settings.get(name)
        return git_files.without_own_text(name, file.read(vault)) if file else b""


def ref_changes(vault: Vault, old: GitState, new: GitState) -> list[RefChange]:
    """Sorted by name."""
    changes = []
    for key in old.buckets.keys() | new.buckets.keys():
        if old.buckets.get(key) != new.buckets.get(key):
            was = load_refs(vault, old.buckets.get(key))
            now = load_refs(vault, new.buckets.get(key))
            changes += [RefChange(name, was.get(name), now.get(name)) for name in was.keys() | now.keys()]
    return sorted((change for change in changes if change.old != change.new), key=lambda change: change.name)


def changed_settings(vault: Vault, old: GitState, new: GitState) -> Iterator[str]:
    """The names of the settings files that differ by more than our own additions."""
    for name in sorted(old.settings.keys() | new.settings.keys()):
        was, now = old.settings.get(name), new.settings.get(name)
        if was == now:
            continue
        if (
            name not in (git_files.CONFIG, git_files.EXCLUDE)
            or (was and now and was.mode != now.mode)
            or old.user_content(vault, name).rstrip(b"\n") != new.user_content(vault, name).rstrip(b"\n")
        ):
            yield name
