"""The file that marks a fork as a throwaway."""

import json
from typing import NamedTuple

from git_ckpt import files
from git_ckpt.workspace import Workspace

_MARKER = "throwaway"  # in the fork's own directory
FORMAT = 1


class Marker(NamedTuple):
    """What a later run needs to clear up after one that was killed."""

    owner: str
    workspace: str
    root: str
    origin: int  # the checkpoint that the fork was made from
    entry: int | None = None  # the command's, in the fork's journal
    format: int = FORMAT

    def store(self, fork: Workspace) -> None:
        files.replace(f"{fork.own_dir}/{_MARKER}", json.dumps(self._asdict()).encode())

    @classmethod
    def load(cls, own_dir: str) -> "Marker":
        return cls(**json.loads(files.read_if_present(f"{own_dir}/{_MARKER}") or b""))
