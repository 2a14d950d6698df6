"""Where the user is. git can be finding the repository while Python loads a command's code."""

import os
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Discovery, Repository

_ahead: list[Discovery] = []


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        # A restore or an `rm -rf` has taken it away, which is just when an undo is wanted.
        directory = os.environ.get("PWD", "")
        while os.path.isabs(directory) and not os.path.isdir(directory):
            directory = os.path.dirname(directory)
        if not os.path.isabs(directory):
            raise CkptError("the current directory no longer exists") from None
        return directory


def look_ahead() -> None:
    with suppress(CkptError, OSError):  # `repository` will meet it again
        _ahead.append(Discovery(current_directory(), with_settings=True))


def repository() -> Repository:
    return (_ahead.pop() if _ahead else Discovery(current_directory(), with_settings=True)).finish()
