"""Where the user is. git can be finding the repository while Python loads a command's code."""

from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Discovery, Repository
from git_ckpt.platform.files import current_directory as current_directory

_ahead: list[Discovery] = []


def look_ahead() -> None:
    with suppress(CkptError, OSError):  # `repository` will meet it again
        _ahead.append(Discovery(current_directory(), with_settings=True))


def repository() -> Repository:
    return (_ahead.pop() if _ahead else Discovery(current_directory(), with_settings=True)).finish()


def take_discovery() -> Discovery | None:
    return _ahead.pop() if _ahead else None
