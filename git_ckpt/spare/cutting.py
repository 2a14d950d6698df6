"""Takes out of the spare the git objects that it should not keep: after git has repacked, and after a purge."""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.process import Git, GitError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.spare import mirror, objects, reflogs
from git_ckpt.spare.directory import Spare
from git_ckpt.spare.objects import EVERYTHING, KEPT, UNPUSHED, WANTED


def is_connected(git: Git) -> bool:
    """Whether git has every object that its refs and its index lead to."""
    try:
        git.run("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--all", "--indexed-objects")
    except GitError:
        return False
    return True


def cut_down(repo: Repository, spare: Spare, dropped: set[str], commits: Sequence[str], *, room: int) -> None:
    """Replaces the files that git has `dropped` with one pack of what git lacks and `commits` still need.

    The repository must be connected. If the pack would be larger than `room`, the oldest commits do without.
    """
    git, reader = repo.git.also_reading(spare.objects), ObjectReader(repo)
    tips = [*reflogs.commits_named(spare), *commits]
    while True:
        needed = reader.missing(objects.reachable_from(git, tips, "--not", "--all", "--reflog"))
        sizes = git.run("cat-file", "--batch-check=%(objectsize:disk)", stdin="\n".join(needed).encode()).split()
        if sum(int(size) for size in sizes if size.isdigit()) <= room:
            break
        tips = tips[(len(tips) + 1) // 2 :]
    old = objects.own_packs(spare, KEPT)
    objects.remove(spare, (old | dropped) - objects.write_own_pack(repo, spare, sorted(needed), KEPT))


class Withheld(NamedTuple):
    """Files of git's that the spare does not link, because purged content may be in them until git prunes it."""

    names: Sequence[str] = ()
    oids: Sequence[str] = ()  # the objects in them that nothing reached
    tips: Sequence[str] = ()  # the refs' values at the time

    @classmethod
    def load(cls, spare: Spare) -> "Withheld":
        content = files.read_if_present(f"{spare.directory}/withheld.json")
        return cls(**json.loads(content)) if content else cls()

    def store(self, spare: Spare) -> None:
        if self.names:
            files.replace(f"{spare.directory}/withheld.json", json.dumps(self._asdict()).encode())
        else:
            files.remove_if_present(f"{spare.directory}/withheld.json")


def _objects_in(repo: Repository, name: str) -> list[str]:
    """Those of a loose object's file or of a pack's index. None for a pack's other files."""
    if not name.startswith("pack/"):
        return [name.replace("/", "")]
    index = files.read_if_present(f"{repo.common_dir}/objects/{name}") if name.endswith(".idx") else None
    return [line.split()[1] for line in repo.git.run("show-index", stdin=index).decode().splitlines()] if index else []


def _tips(repo: Repository) -> list[str]:
    return repo.git.text("rev-list", "--no-walk", "--all", "--reflog").split()


def withhold_unreachable(repo: Repository, spare: Spare, uncopied: Sequence[str]) -> None:
    """Leaves the spare with no object that git's own prune would remove, and with all the others that it had."""
    tips, reachable = _tips(repo), set(objects.reachable_from(repo.git, (), *EVERYTHING))
    present = objects.all_names(f"{repo.common_dir}/objects")
    stems, unreachable, wanted = set(), [], []
    for name in present:
        inside = _objects_in(repo, name)
        if not reachable.issuperset(inside):
            stems.add(name.partition(".")[0])
            unreachable += [oid for oid in inside if oid not in reachable]
            wanted += [oid for oid in inside if oid in reachable and name.partition(".")[0] not in uncopied]
    names = {name for name in present if name.partition(".")[0] in stems}
    if uncopied:
        wanted += objects.reachable_from(repo.git, (), *EVERYTHING, "--not", "--remotes")

    written = objects.write_own_pack(repo, spare, wanted, WANTED)
    Withheld(sorted(names), unreachable, tips).store(spare)
    objects.remove(spare, objects.all_names(spare.objects) - (present - names) - written)
    mirror.remove(spare.lost_reflogs)
    for name in files.names_in(f"{spare.objects}/pack"):
        if name.startswith(("tmp_", "~")):  # what a killed git or copy left
            os.unlink(f"{spare.objects}/pack/{name}")


def keep_reused(repo: Repository, spare: Spare, withheld: Withheld) -> None:
    """git does not write an object again that it has not pruned yet. So one that is withheld may be in use again."""
    remaining = [name for name in withheld.names if os.path.exists(f"{repo.common_dir}/objects/{name}")]
    tips = _tips(repo)
    reused = set(withheld.oids).intersection(
        objects.reachable_from(repo.git, [*tips, *(f"^{tip}" for tip in withheld.tips)])
    )
    objects.write_own_pack(repo, spare, reused, WANTED)
    Withheld(remaining, sorted(set(withheld.oids) - reused), tips).store(spare)


def stand_ins(spare: Spare, uncopied: Sequence[str]) -> set[str]:
    """The spare's own packs that stood in for files of git's, once it has or no longer needs those files."""
    if uncopied:
        return set()
    wanted = set() if Withheld.load(spare).names else objects.own_packs(spare, WANTED)
    return wanted | objects.own_packs(spare, UNPUSHED)
