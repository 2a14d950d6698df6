"""Recognises the placeholders that Claude Code's sandbox puts into a workspace on Linux.

To keep a command from creating a file such as `.bashrc`, it mounts /dev/null there. While the command runs, the
sandbox sees that device, and everyone else sees the empty, read-only file beneath it. Neither is part of the workspace.
"""

import stat
from collections.abc import Set

from git_ckpt import paths
from git_ckpt.scan.table import Listing

_IN_ANY_DIRECTORY = frozenset(
    b".bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode .zprofile .zshrc".split()
)
_MOUNT_POINT = stat.S_IFREG | 0o444


def among(listing: Listing, names: Set[bytes]) -> set[bytes]:
    """The placeholders among some names of a directory."""
    is_claudes = paths.split(listing.directory)[1] == b".claude"
    if not (possible := names if is_claudes else _IN_ANY_DIRECTORY.intersection(names)):
        return set()
    stats = listing.stats_of(set(possible))
    return {
        name for name, each in stats.items() if stat.S_ISCHR(each.mode) or (each.mode, each.size) == (_MOUNT_POINT, 0)
    }
