"""Has git look for the repository, and a thread scan the workspace, while Python is still loading a command's code."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Discovery
from git_ckpt.platform import files

if TYPE_CHECKING:
    from git_ckpt.scan.early import EarlyScan

_COMMANDS_THAT_SCAN = ("save", "restore", "undo")


class Started(NamedTuple):
    discovery: Discovery | None = None
    scan: "EarlyScan | None" = None


_started: list[Started] = []


def start(command: str) -> None:
    with suppress(CkptError, OSError):  # the workspace will meet it again
        discovery = Discovery(files.current_directory(), with_settings=True)
        _started.append(Started(discovery, _scan(discovery) if command in _COMMANDS_THAT_SCAN else None))


def _scan(discovery: Discovery) -> "EarlyScan | None":
    from git_ckpt.scan.early import EarlyScan

    repo = discovery.finish()
    try:
        # store/network.py's marker. Another machine may hold the lock, and a cached timestamp would not show that.
        return None if os.path.exists(f"{repo.store_dir}/shared") else EarlyScan(repo)
    except OSError:
        return None


def take() -> Started:
    return _started.pop() if _started else Started()
