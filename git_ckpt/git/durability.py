"""Puts on disk what git has written and not synced.

By default git syncs neither loose objects, nor the index, nor refs, so a power cut can leave each of them empty. A
checkpoint borrows those objects, and is of no use in a repository that git cannot open. `since` is always a time on
the file system's clock: only what has changed from then on is synced.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from git_ckpt.git.repository import Repository
from git_ckpt.git.state import ref_places
from git_ckpt.platform import files

_ESSENTIAL = ("HEAD", "index", "config", "config.worktree", "commondir", "gitdir", "shallow")


def sync_objects(repo: Repository, since: int, already_synced: Collection[str] = ()) -> set[str]:
    """Syncs loose objects and packs, also those of alternates. `already_synced` holds ids of loose objects.

    Returns the ids of those that an earlier power cut has left empty.
    """
    unsynced: list[str] = []
    emptied: set[str] = set()
    for objects in _object_directories(f"{repo.common_dir}/objects"):
        for directory in _changed_in(objects, since):
            prefix = _name(directory)
            for path, size in _new_objects(directory, since):
                if prefix + _name(path) not in already_synced:
                    unsynced += (path, directory, objects)
                    if size == 0:
                        emptied.add(prefix + _name(path))
    files.sync_all(dict.fromkeys(unsynced))
    return {oid for oid in emptied if len(oid) == 2 * repo.oid_size}


def _new_objects(directory: str, since: int) -> Iterator[tuple[str, int]]:
    """Each with its size. A copied or moved file has only a new ctime, but so has one that the spare has linked."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for name in os.listdir(directory):
            with suppress(FileNotFoundError):
                status = os.lstat(path := f"{directory}/{name}")
                if status.st_mtime_ns >= since or (status.st_ctime_ns >= since and status.st_nlink == 1):
                    yield path, status.st_size


def sync_state(repo: Repository, since: int) -> None:
    """Syncs HEAD, the index, the config, the user's refs and the stash."""
    git_dirs = {repo.common_dir, repo.git_dir}
    places = [f"{git_dir}/{name}" for git_dir in git_dirs for name in _ESSENTIAL]
    places += [*ref_places(repo), *(f"{each}/reftable" for each in git_dirs)]
    if repo.is_linked:
        places.append(f"{repo.root}/.git")
    changed = [place for place in places if files.has_changed_since(place, since)]
    changed += [path for place in changed for path in _changed_in(place, since)]
    changed += [path for git_dir in git_dirs for path in _changed_in(git_dir, since) if "sharedindex." in _name(path)]
    directories = [os.path.dirname(path) for path in changed]
    if not since:  # the git directory itself may be new
        directories += map(os.path.dirname, git_dirs)
    files.sync_all(dict.fromkeys(changed + directories))


def _object_directories(objects: str, depth: int = 0) -> Iterator[str]:
    yield objects
    if depth < 5:  # as deep as git follows alternates
        for line in os.fsdecode(files.read_if_present(f"{objects}/info/alternates") or b"").splitlines():
            if line and not line.startswith("#"):
                yield from _object_directories(os.path.join(objects, line), depth + 1)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _changed_in(directory: str, since: int) -> list[str]:
    """The paths in a directory that have changed. There are none in what is no directory."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return [path for name in os.listdir(directory) if files.has_changed_since(path := f"{directory}/{name}", since)]
    return []
