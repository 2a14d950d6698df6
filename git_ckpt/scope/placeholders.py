"""Recognises the placeholders that agents' sandboxes put into a workspace on Linux.

To keep a command from creating a file such as `.bashrc`, Claude Code mounts /dev/null there. While the command runs,
the sandbox sees that device, and everyone else sees the empty, read-only file beneath it. Neither is part of the
workspace. Nor is the empty file system that Codex mounts in place of a directory such as `.aws`.
"""

import os
import stat
from collections.abc import Set

from git_ckpt import paths
from git_ckpt.scan.table import Listing

_IN_ANY_DIRECTORY = frozenset(
    b".bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode .zprofile .zshrc".split()
)
_AT_ROOT = frozenset({b".agents", b".aws", b".codex"})
_MOUNT_POINT = stat.S_IFREG | 0o444


def among(root: str, listing: Listing, names: Set[bytes]) -> set[bytes]:
    """The placeholders among some names of a directory."""
    at_root = () if listing.directory else _AT_ROOT.intersection(names)
    return _files_among(listing, names).union(name for name in at_root if _is_empty_mount(root, name))


def _is_empty_mount(root: str, name: bytes) -> bool:
    path = os.path.join(os.fsencode(root), name)
    try:
        return os.path.ismount(path) and not os.listdir(path) and bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return False


def _files_among(listing: Listing, names: Set[bytes]) -> set[bytes]:
    is_claudes = paths.split(listing.directory)[1] == b".claude"
    if not (possible := names if is_claudes else _IN_ANY_DIRECTORY.intersection(names)):
        return set()
    stats = listing.stats_of(set(possible))
    return {
        name for name, each in stats.items() if stat.S_ISCHR(each.mode) or (each.mode, each.size) == (_MOUNT_POINT, 0)
    }
