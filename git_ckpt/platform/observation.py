"""Where the observer is, and the mark by which it knows our own processes and lets their calls pass unlogged."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from git_ckpt.platform.installation import PACKAGE

PROGRAM = os.path.join(PACKAGE, "git-ckpt-observe")
SHELL_PREFIX = f"{PROGRAM} --shell-line"  # for CLAUDE_CODE_SHELL_PREFIX. Claude Code quotes what precedes the option.

_RLIMIT_LOCKS, _OURS = 10, 0x636B7074  # as in native/observer/calls.c


def is_installed() -> bool:
    """It is built only for Linux on x86-64 and AArch64."""
    return os.access(PROGRAM, os.X_OK)


def is_ours(pid: int) -> bool:
    """Whether a process under the observer is one of ours, such as the daemon, and so passes unlogged."""
    try:
        return is_installed() and resource.prlimit(pid, _RLIMIT_LOCKS)[0] == _OURS
    except OSError:
        return False


@contextmanager
def children_observed() -> Iterator[None]:
    """Lets an observer further out see what is started meanwhile: a user's command is not one of our processes."""
    limits = resource.getrlimit(_RLIMIT_LOCKS) if is_installed() else None
    if limits is None or limits[0] != _OURS:
        yield
        return
    resource.setrlimit(_RLIMIT_LOCKS, (limits[1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, limits)
