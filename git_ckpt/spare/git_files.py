"""Keeps the git directory's files in the spare: refs, reflogs, config, hooks, worktrees, submodules and the rest.

The objects and the store have modules of their own. The main worktree's index is left out, since each checkpoint
holds it already.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from git_ckpt.spare import mirror
from git_ckpt.spare.directory import Spare

RECOVERING = "recovering"  # in a worktree's own directory, while its files are being brought back
REPLACED = "replaced"  # in the git directory; it holds the repositories that were in a recovery's way

_LEFT_OUT_AT_TOP = {"objects", "index", REPLACED}
_OWN_DIRECTORY = re.compile(r"(/worktrees/[^/]+)?/ckpt(-copy-\w+)?")
_SCRATCH = {"ckpt-index", "ckpt-empty", "gc.pid", "fsmonitor--daemon"}
_OURS_KEPT = {"id", "enabled", "disabled", "config.toml", "trusted.json", "installed", "hook-settings", RECOVERING}
_REPOSITORIES = (
    "modules",
    "lfs",
    "annex",
)  # what these hold is in no checkpoint, so it stays when the repository loses it


def is_immutable(path: str) -> bool:
    """Whether a file in the git directory is an object of a submodule's or of LFS's."""
    return "/objects/" in path and "/info/" not in path and "/refs/" not in path


def update(git_dir: str, spare: Spare, *, with_repositories: bool) -> None:
    """Without `with_repositories`, it leaves out submodules and LFS, which can have thousands of directories."""
    _update_directory(git_dir, spare.git, "", () if with_repositories else _REPOSITORIES)


def has_repositories(git_dir: str) -> bool:
    return any(os.path.isdir(f"{git_dir}/{name}") for name in _REPOSITORIES)


def _is_wanted(inside: str, entry: os.DirEntry[str]) -> bool:
    name = entry.name
    if name.endswith(".lock") or not (entry.is_file() or entry.is_dir() or entry.is_symlink()):
        return False
    if "/refs/" in f"{inside}/":
        return True
    if _OWN_DIRECTORY.fullmatch(inside):
        return name in _OURS_KEPT
    if not inside and (name in _LEFT_OUT_AT_TOP or name.startswith("sharedindex.")):
        return False
    # A submodule's store has a spare of its own.
    return (
        name not in _SCRATCH and not name.startswith("tmp_") and not (name == "ckpt" and _is_submodule(inside, entry))
    )


def _is_submodule(inside: str, entry: os.DirEntry[str]) -> bool:
    return "/modules/" in inside and os.path.exists(f"{os.path.dirname(entry.path)}/HEAD")


def _update_directory(git_dir: str, copy: str, inside: str, put_off: Collection[str] = ()) -> None:
    source, target = git_dir + inside, copy + inside
    status = os.stat(source)
    entries = {entry.name: entry for entry in os.scandir(source) if _is_wanted(inside, entry)}
    directories = [name for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)]
    is_log = inside.startswith("/logs")
    # git replaces a ref by renaming, and a linked reflog grows with its source. So here, only the names can change.
    has_linked_logs = inside.startswith("/logs/") and _has_links(target)
    names_say_all = inside.startswith("/refs") or is_immutable(f"{inside}/") or has_linked_logs

    if not (names_say_all and mirror.has_stamp(target, status)):
        os.makedirs(target, 0o700, exist_ok=True)
        for old in os.scandir(target):
            is_replaced = old.name in entries and old.is_dir(follow_symlinks=False) != (old.name in directories)
            if is_replaced or (old.name not in entries and not _outlives_its_source(inside, old)):
                mirror.remove(old.path)
        for name in entries.keys() - directories:
            with suppress(FileNotFoundError):  # git has just removed it
                _update_file(entries[name], f"{target}/{name}", is_log=is_log, inside=inside)
        for name in directories:
            os.makedirs(f"{target}/{name}", 0o700, exist_ok=True)
        mirror.stamp(target, status)
    for name in set(directories).difference(put_off):
        with suppress(FileNotFoundError):
            _update_directory(git_dir, copy, f"{inside}/{name}")


def _has_links(directory: str) -> bool:
    """Whether the files in one of the spare's directories are hard links, going by the first."""
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        return next((entry.stat().st_nlink > 1 for entry in entries if entry.is_file(follow_symlinks=False)), True)
    return False


def _outlives_its_source(inside: str, old: os.DirEntry[str]) -> bool:
    if not inside:
        return old.name in _REPOSITORIES
    return inside == "/modules" and old.is_dir(follow_symlinks=False)


def _update_file(entry: os.DirEntry[str], target: str, *, is_log: bool, inside: str) -> None:
    if inside == "/logs" and not entry.is_symlink():
        mirror.extend(entry.path, target)  # Claude Code refuses to add a worktree if HEAD's reflog is a hard link
    elif is_log and not entry.is_symlink():
        mirror.link_or_extend(entry.path, target)
    elif is_immutable(f"{inside}/") and not entry.is_symlink():
        mirror.link_or_copy(entry.path, target)
    elif not mirror.has_stamp(target, entry.stat(follow_symlinks=False)):
        mirror.copy(entry.path, target)


def lost_repositories(git_dir: str, spare: Spare) -> list[str]:
    """The submodules' git directories, and LFS's, that only the spare still has."""
    submodules = (
        [f"modules/{name}" for name in sorted(os.listdir(path))]
        if os.path.isdir(path := f"{spare.git}/modules")
        else []
    )
    held = [name for name in (*submodules, "lfs", "annex") if os.path.isdir(f"{spare.git}/{name}")]
    return [name for name in held if not os.path.lexists(f"{git_dir}/{name}")]
