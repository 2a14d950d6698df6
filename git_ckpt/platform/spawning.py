"""Starts the programs that work for us. No command has to import `subprocess` for that."""

import _signal  # type: ignore[import-not-found]  # `signal` would cost every command a millisecond
import os
from collections.abc import Mapping, Sequence
from typing import BinaryIO


def nameless_file() -> BinaryIO:
    """Unlike a pipe, it never makes its writer wait for its reader."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("git-ckpt"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def spawn(words: list[str], fds: Sequence[int], environment: Mapping[str, str]) -> int:
    """Returns its pid. `fds` become its descriptors 0, 1, 2 and so on.

    It has a process group of its own, out of reach of Ctrl-C and of a kill that is aimed at us.
    """
    above = max(*fds, len(fds)) + 1  # by way of numbers that none of them has
    moves = [*zip(fds, range(above, above + len(fds)), strict=True), *((above + to, to) for to in range(len(fds)))]
    if _signal.getsignal(_signal.SIGCHLD) == _signal.SIG_IGN:  # as inherited, it would hide the exit status
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    actions = [(os.POSIX_SPAWN_DUP2, *move) for move in moves]
    return os.posix_spawnp(words[0], words, environment, file_actions=actions, setpgroup=0, setsigdef=[_signal.SIGPIPE])


def kill(pid: int) -> None:
    """Ends a program that has not been waited for."""
    os.kill(pid, _signal.SIGKILL)
    os.waitpid(pid, 0)
