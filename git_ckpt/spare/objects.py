"""Keeps git's objects in the spare, and gives them back to the repository.

The spare has a hard link to each pack and loose object, or a copy on another file system. It keeps them when git
removes them, until `cutting.py` has taken out what checkpoints still need. The packs that it makes itself have
their own prefixes.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.process import Git
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.sizes import MIB
from git_ckpt.spare import mirror
from git_ckpt.spare.directory import Spare

KEPT = "kept"  # what git has pruned, and checkpoints still need
UNPUSHED = "unpushed"  # what no remote has, out of the packs that have not been copied
WANTED = "wanted"  # what is reachable, out of the files that a purge withholds
EVERYTHING = ("--all", "--reflog", "--indexed-objects")  # all that git itself would keep

_FAN_OUT = re.compile(r"[0-9a-f]{2}")
_LOOSE = re.compile(r"[0-9a-f]{38,62}")
_PACK_PART = re.compile(r"[^.~]+\.(?:pack|idx|promisor|mtimes)")
_QUICK_COPY = 16 * MIB


def is_own(name: str) -> bool:
    return name.startswith(tuple(f"pack/{prefix}-" for prefix in (KEPT, UNPUSHED, WANTED)))


def names_in(objects: str, directory: str) -> set[str]:
    """The objects' files in one directory, by their paths below `objects`."""
    pattern = _PACK_PART if directory == "pack" else _LOOSE
    with suppress(FileNotFoundError):
        return {f"{directory}/{name}" for name in os.listdir(f"{objects}/{directory}") if pattern.fullmatch(name)}
    return set()


def _directories(objects: str) -> list[str]:
    """The packs come last, so that an object which git packs meanwhile is seen in one place or the other."""
    return [*filter(_FAN_OUT.fullmatch, files.names_in(objects)), "pack"]


def all_names(objects: str) -> set[str]:
    return {name for directory in _directories(objects) for name in names_in(objects, directory)}


def _changed_directories(
    repo: Repository, spare: Spare, among: Iterable[str]
) -> Iterator[tuple[str, os.stat_result | None]]:
    for directory in among:
        try:
            status = os.stat(f"{repo.common_dir}/objects/{directory}")
        except FileNotFoundError:
            yield directory, None
        else:
            if not mirror.has_stamp(f"{spare.objects}/{directory}", status):
                yield directory, status


def update(repo: Repository, spare: Spare, withheld: Collection[str], *, room: int, is_patient: bool) -> list[str]:
    """Adds the files that the spare lacks. Returns the packs that could not be linked, and were not copied either.

    Copies of packs may take up to `room` bytes. A large one is copied only if the caller `is_patient`.
    """
    source = f"{repo.common_dir}/objects"
    uncopied: list[str] = []
    for directory, status in _changed_directories(repo, spare, _directories(source)):
        os.makedirs(f"{spare.objects}/{directory}", 0o700, exist_ok=True)
        present, held = names_in(source, directory), names_in(spare.objects, directory)
        skipped: set[str] = set()
        for name in sorted(present.difference(held, withheld), reverse=True):  # git finds a pack by its index
            with suppress(FileNotFoundError):  # git has just packed it
                if _stem(name) in skipped or mirror.link(f"{source}/{name}", f"{spare.objects}/{name}"):
                    continue
                if name.endswith(".pack") and not _may_copy(f"{source}/{name}", spare, room, is_patient=is_patient):
                    skipped.add(_stem(name))
                else:
                    mirror.copy(f"{source}/{name}", f"{spare.objects}/{name}", durable=directory == "pack")
        uncopied += skipped
        if status and not skipped and all(map(is_own, held - present)):
            mirror.stamp(f"{spare.objects}/{directory}", status)
    _copy_alternates(source, spare)
    return sorted(uncopied)


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _may_copy(pack: str, spare: Spare, room: int, *, is_patient: bool) -> bool:
    size = os.path.getsize(pack)
    used = sum(os.path.getsize(f"{spare.objects}/{name}") for name in names_in(spare.objects, "pack"))
    return used + size <= room and (is_patient or size <= _QUICK_COPY)


def alternates_of(objects: str) -> list[str]:
    lines = os.fsdecode(files.read_if_present(f"{objects}/info/alternates") or b"").splitlines()
    return [os.path.normpath(os.path.join(objects, line)) for line in lines if line and not line.startswith("#")]


def _copy_alternates(source: str, spare: Spare) -> None:
    content = os.fsencode("".join(f"{path}\n" for path in alternates_of(source)))
    if content != (files.read_if_present(f"{spare.directory}/alternates") or b""):
        files.replace(f"{spare.directory}/alternates", content, durable=False)


def dropped_by_git(repo: Repository, spare: Spare) -> set[str]:
    """The files that the spare has from the repository, and the repository has no longer."""
    source, dropped = f"{repo.common_dir}/objects", set()
    for directory, _ in _changed_directories(repo, spare, _directories(spare.objects)):
        dropped |= names_in(spare.objects, directory) - names_in(source, directory)
    return {name for name in dropped if not is_own(name)}


def reachable_from(git: Git, tips: Iterable[str], *options: str) -> list[str]:
    """The ids of the objects that `tips` and `options` lead to. What is missing is left out."""
    listing = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin")
    return git.run(*listing, *options, stdin="".join(f"{tip}\n" for tip in tips).encode()).decode().split()


def write_pack(git: Git, oids: Iterable[str], objects: str, prefix: str) -> set[str]:
    """Packs some objects in the directory `objects`, which must be git's own. Returns the new files' names."""
    listing = "".join(f"{oid}\n" for oid in oids).encode()
    if not listing:
        return set()
    os.makedirs(f"{objects}/pack", exist_ok=True)
    packing = (
        "-c",
        "pack.writeReverseIndex=false",
        "pack-objects",
        "--quiet",
        "--missing=allow-any",
        "--delta-base-offset",
    )
    hashes = git.run(*packing, f"{objects}/pack/{prefix}", stdin=listing).decode().split()
    return {f"pack/{prefix}-{hash}.{suffix}" for hash in hashes for suffix in ("pack", "idx")}


def write_own_pack(repo: Repository, spare: Spare, oids: Iterable[str], prefix: str) -> set[str]:
    git = repo.git.writing_objects_to(spare.objects).also_reading(f"{repo.common_dir}/objects")
    return write_pack(git, oids, spare.objects, prefix)


def remove(spare: Spare, names: Iterable[str]) -> None:
    for name in sorted(names):  # an index before its pack
        files.remove_if_present(f"{spare.objects}/{name}")


def remove_empty_directories(spare: Spare) -> None:
    """Each takes a block of the disk."""
    for directory in filter(_FAN_OUT.fullmatch, files.names_in(spare.objects)):
        with suppress(OSError):
            os.rmdir(f"{spare.objects}/{directory}")


def own_packs(spare: Spare, prefix: str) -> set[str]:
    return {name for name in names_in(spare.objects, "pack") if name.startswith(f"pack/{prefix}-")}


def pack_unpushed(repo: Repository, spare: Spare, *, room: int) -> None:
    """Stands in for the packs that are not copied. The rest of their objects can be fetched again."""
    unpushed = reachable_from(repo.git, (), *EVERYTHING, "--not", "--remotes")
    request = "".join(f"{oid}\n" for oid in unpushed).encode()
    sizes = repo.git.run("cat-file", "--batch-check=%(objectsize:disk)", stdin=request).split()
    if sum(int(size) for size in sizes if size.isdigit()) > room:
        raise CkptError("it is on another file system, and what no remote has is more than spare.max_size")
    remove(spare, own_packs(spare, UNPUSHED) - write_own_pack(repo, spare, unpushed, UNPUSHED))


def bring_back(repo: Repository, spare: Spare, tips: Collection[str]) -> set[str]:
    """Gives git whatever it lacks of these objects and of all that they lead to. Returns the tips that nobody has."""
    reader, git = ObjectReader(repo), repo.git.also_reading(spare.objects)
    if not reader.missing(list(tips)):
        return set()
    lacking = reader.missing(reachable_from(git, tips, "--not", "--all"))
    write_pack(git, lacking, f"{repo.common_dir}/objects", "pack")
    return reader.missing(list(tips))


def put_back_files(spare: Spare, objects: str, names: Iterable[str]) -> None:
    """Puts some of the spare's files into a repository's objects. Its own packs become ordinary ones."""
    for name in sorted(names, reverse=True):
        target = f"{objects}/pack/pack-{name.partition('-')[2]}" if is_own(name) else f"{objects}/{name}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not os.path.exists(target):
            mirror.link_or_copy(f"{spare.objects}/{name}", target)
