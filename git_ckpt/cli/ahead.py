"""Has git look for the repository while Python is still loading a command's code."""

from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Discovery
from git_ckpt.platform import files

_started: list[Discovery] = []


def start() -> None:
    with suppress(CkptError, OSError):  # the workspace will meet it again
        _started.append(Discovery(files.current_directory(), with_settings=True))


def take() -> Discovery | None:
    return _started.pop() if _started else None
