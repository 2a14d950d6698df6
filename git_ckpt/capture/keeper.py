"""The commit that keeps git from pruning what a checkpoint's refs, stash and operation name.

It has those commits as its parents, and any trees and blobs in its tree. A checkpoint's index commit has it as
its last parent, so the objects last exactly as long as the checkpoint. With many refs it has one parent for each
bucket of refs instead, and a bucket that has not changed keeps its commit.
"""

from collections.abc import Mapping, Sequence

from git_ckpt.git.objects import REGULAR, TREE, Commit, ObjectReader, ObjectWriter
from git_ckpt.store.git_state import BUCKETS, GitState, Targets
from git_ckpt.store.vault import Vault

_SUBJECT = "refs and stashes\n"
_BUCKET_SUBJECT = "refs in bucket "


def keeper_of(objects: ObjectReader, checkpoint: Commit) -> Commit | None:
    index = objects.commit(checkpoint.parents[1]) if len(checkpoint.parents) > 1 else None
    last = objects.commit(index.parents[-1]) if index and len(index.parents) > 1 else None
    return last if last and last.message == _SUBJECT else None


def parents_without_keeper(objects: ObjectReader, writer: ObjectWriter, checkpoint: Commit) -> list[str]:
    """Parents for a copy of a checkpoint that takes none of the repository's other branches or stashes along."""
    index = objects.commit(checkpoint.parents[1]) if keeper_of(objects, checkpoint) else None
    if index is None:
        return checkpoint.parents
    return [checkpoint.parents[0], writer.add_commit(index.tree, index.parents[:-1], index.message, index.time)]


class Keepers:
    """Writes the keepers of consecutive checkpoints. `referenced` is a checkpoint whose objects may be reused."""

    def __init__(self, vault: Vault, objects: ObjectReader, writer: ObjectWriter, referenced: Commit | None) -> None:
        self._vault = vault
        self._objects = objects
        self._writer = writer
        self._referenced = referenced
        self._bucket_commits: dict[str, str] | None = None  # by the hash of the bucket's Targets

    def add(self, state: GitState, head: str | None, when: float) -> str | None:
        """Returns the keeper, or None if HEAD is all that there is to keep."""
        types = {**state.operation_objects, **{entry.commit: "commit" for entry in state.stash}}
        hashes = sorted({bucket.targets for bucket in state.buckets.values()})
        has_many_refs = len(state.buckets) == BUCKETS
        if not has_many_refs:
            types.update(Targets.load(self._vault, hashes).types)
        types.pop(head or "", None)
        buckets = list(map(self._bucket_commit, hashes)) if has_many_refs else []
        return self._commit(types, buckets, _SUBJECT, when) if types or buckets else None

    def _bucket_commit(self, hash: str) -> str:
        if self._bucket_commits is None:
            earlier = keeper_of(self._objects, self._referenced) if self._referenced else None
            parents = filter(None, map(self._objects.commit, earlier.parents if earlier else ()))
            self._bucket_commits = {each.message.removeprefix(_BUCKET_SUBJECT).strip(): each.oid for each in parents}
        if hash not in self._bucket_commits:
            types = Targets.load(self._vault, [hash]).types
            self._bucket_commits[hash] = self._commit(types, [], f"{_BUCKET_SUBJECT}{hash}\n", 0)
        return self._bucket_commits[hash]

    def _commit(self, types: Mapping[str, str], more_parents: Sequence[str], message: str, when: float) -> str:
        present = sorted(types.keys() - self._objects.missing(list(types)))
        modes = {"tree": TREE, "blob": REGULAR}
        tree = self._writer.add_tree({oid.encode(): (modes[types[oid]], oid) for oid in present if types[oid] in modes})
        commits = [oid for oid in present if types[oid] == "commit"]
        return self._writer.add_commit(tree, [*more_parents, *commits], message, when)
