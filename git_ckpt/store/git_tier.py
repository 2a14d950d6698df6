"""What the git tier takes in git's objects, and which of git's packs are ours."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from git_ckpt.git.objects import ObjectWriter
from git_ckpt.sizes import MIB
from git_ckpt.store.database import Facts

_COST = "git_cost"  # facts of the repository
_OWN_PACKS = "own_packs"

# With this much published since it last packed, a gc is due. `git gc --auto` would start at 6,700 files or 50 packs.
MOST_UNPACKED_SIZE = 32 * MIB
MOST_UNPACKED_FILES = 3000
_FILES_FOR_A_PACK = 200

# The kinds of our packs.
RAW = "raw"  # as it was published, without deltas
PACKED = "packed"
WAITING = "waiting"  # it holds only what no checkpoint needs, until git is known not to need it either


class GitCost(NamedTuple):
    """gc measures it, and publishing adds to it."""

    size: int = 0
    unpacked_size: int = 0  # the part of `size` that has been published since gc last packed
    unpacked_files: int = 0

    @classmethod
    def load(cls, facts: Facts) -> "GitCost":
        return cls(*facts.get(_COST) or ())

    def store(self, facts: Facts) -> None:
        facts.set(_COST, self)


class GitSizes(NamedTuple):
    """Our objects in git, as gc has measured them."""

    blobs: Mapping[str, int]  # by id
    rest: int = 0  # trees and commits
    checkpoints: int = 0  # that have a commit

    @property
    def total(self) -> int:
        return sum(self.blobs.values()) + self.rest


UNMEASURED = GitSizes({})


def own_packs(facts: Facts) -> dict[str, str]:
    """The kind of each, by its name. git's own gc may have removed some."""
    return facts.get(_OWN_PACKS) or {}


def record_packs(facts: Facts, added: Mapping[str, str], removed: Iterable[str] = ()) -> None:
    """The caller has begun to write, so that nobody else records one in between."""
    packs = own_packs(facts)
    for name in removed:
        packs.pop(name, None)
    facts.set(_OWN_PACKS, {**packs, **added} or None)


def record_written(facts: Facts, writer: ObjectWriter) -> None:
    """Adds what a writer has published. The caller has begun to write."""
    size, unpacked_size, files = GitCost.load(facts)
    files += writer.loose_count + _FILES_FOR_A_PACK * len(writer.packs)
    GitCost(size + writer.size, unpacked_size + writer.size, files).store(facts)
    if writer.packs:
        record_packs(facts, dict.fromkeys(writer.packs, RAW))
