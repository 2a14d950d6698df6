"""The errors that a user can act on."""

import errno
import os
from collections.abc import Iterable, Sequence


class CkptError(Exception):
    """A failure or refusal in git's voice: lowercase, the problem first, then hints."""

    def __init__(self, message: str, *hints: str) -> None:
        super().__init__(message)
        self.message = message
        self.hints = hints


class UsageError(CkptError):
    """The command line itself is wrong."""


class NothingToUndoError(CkptError):
    """No recorded command, agent turn or restore is left to take back."""


class UnclearUndoError(CkptError):
    """`undo` will not choose by itself. `readings` are the entries that it could mean, newest first."""

    def __init__(self, message: str, readings: Sequence[int], *hints: str) -> None:
        super().__init__(message, *hints)
        self.readings = readings


class DamageError(CkptError):
    """Something that was stored is missing, or is not what was written."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "'git ckpt fsck' names what is damaged and repairs what it can")


_IF_READ_ONLY = (
    "status, log, diff, show, blame and dry runs need not write, and still work",
    "in an agent's sandbox, run it outside the sandbox, or use the tools of 'git ckpt install AGENT --mcp'",
    "otherwise make that place writable, or run it as the user who owns it",
)


class ReadOnlyError(CkptError):
    """The store may be read, but not written."""

    def __init__(self, directory: str, cause: OSError) -> None:
        super().__init__(f"this command has to write in '{directory}', and may not: {cause.strerror}", *_IF_READ_ONLY)


class NewerFormatError(CkptError):
    """Stored data comes from a later release, and is left untouched."""

    def __init__(self, what: str, version: object) -> None:
        super().__init__(f"{what} has format {version}, which is newer than this release", "upgrade git ckpt")


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> list[str]:
    """A hint, if one of the choices is close."""
    from difflib import get_close_matches

    return [f"did you mean '{guess}'?" for guess in get_close_matches(word[:300], choices, 1, likeness)]


def explain(error: Exception) -> CkptError | None:
    """An error that the surroundings caused, in a user's terms. None for a bug of ours."""
    import sqlite3

    if isinstance(error, CkptError):
        return error
    if isinstance(error, OSError):
        place = f"'{os.fsdecode(error.filename)}': " if isinstance(error.filename, str | bytes) else ""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hints = ["free some space; 'git ckpt gc' drops old checkpoints"] if is_disk_full else []
        hints += _IF_READ_ONLY if error.errno == errno.EROFS else ()
        return CkptError(f"{place}{error.strerror or error}", *hints)
    if type(error) is sqlite3.DatabaseError:
        return DamageError(f"the journal is damaged: {error}")
    if isinstance(error, sqlite3.OperationalError):
        return CkptError(f"cannot use the journal: {error}")
    return None
