"""The file that says that a worktree has its git directory again, and is still waiting for its files.

It is in place before git can find the worktree, so a recovery that is killed at any point can be run again.
"""

import json
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.platform import files
from git_ckpt.spare.git_files import RECOVERING

FORMAT = 1


class Marker(NamedTuple):
    verb: str  # undo or recover
    checkpoint: int | None  # the last one before the loss
    destroyer: int | None  # the entry that is taken back
    keep_after: int | None = None  # files that changed after this time, in nanoseconds, are left as they are
    is_new_worktree: bool = False  # git's record of it was made anew, so it needs its HEAD and settings too

    def write(self, own_dir: str) -> None:
        files.replace(f"{own_dir}/{RECOVERING}", json.dumps({"format": FORMAT, **self._asdict()}).encode())


def read(own_dir: str) -> Marker | None:
    path = f"{own_dir}/{RECOVERING}"
    if (content := files.read_if_present(path)) is None:
        return None
    try:
        document = json.loads(content)
        if (format := document.pop("format")) > FORMAT:
            raise NewerFormatError(f"'{path}'", format)
        return Marker(**document)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DamageError(f"'{path}' is malformed") from None


def remove(own_dir: str) -> None:
    files.remove_if_present(f"{own_dir}/{RECOVERING}")
