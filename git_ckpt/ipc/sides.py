"""Where each side that shares a worktree keeps its daemon's files. native/client/side.c explains the layout."""

import os
import time
from contextlib import suppress

from git_ckpt.platform import files
from git_ckpt.platform.sides import daemon_key

_FIRST = "side"  # holds the key of the side whose files are in the worktree's own directory
_OTHERS = "sides"
_KEPT_SECONDS = 7 * 86_400


def directory(own_dir: str) -> str:
    """This side's. It need not exist yet."""
    first = None
    with suppress(OSError):
        first = files.read_if_present(f"{own_dir}/{_FIRST}")
    return own_dir if not first or first == daemon_key().encode() else f"{own_dir}/{_OTHERS}/{daemon_key()}"


def directories(own_dir: str) -> list[str]:
    """Those of all sides, this one's first."""
    later = []
    with suppress(OSError):
        later = [f"{own_dir}/{_OTHERS}/{key}" for key in files.names_in(f"{own_dir}/{_OTHERS}")]
    return list(dict.fromkeys([directory(own_dir), own_dir, *later]))


def remove_unused(own_dir: str) -> None:
    """Each new container is a new side. Its daemon's files and its stat table go after a week with no change."""
    import shutil

    tables = [f"{own_dir}/{name}" for name in files.names_in(own_dir) if name.startswith("table-")]
    for path in [*tables, *(f"{own_dir}/{_OTHERS}/{key}" for key in files.names_in(f"{own_dir}/{_OTHERS}"))]:
        with suppress(OSError):
            if time.time() - os.path.getmtime(path) > _KEPT_SECONDS:
                (os.unlink if path in tables else shutil.rmtree)(path)


def has_several(own_dir: str) -> bool:
    """Whether more than one side has run hooks here."""
    return os.path.isdir(f"{own_dir}/{_OTHERS}")
