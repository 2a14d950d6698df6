"""What commands need in order to run in a fork: an environment that points into it, and `fork.setup`."""

import os
from collections.abc import Sequence

from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.restore.report import Gap
from git_ckpt.workspace import Workspace

_REBUILDABLE_GAPS = ("watched", "unportable", "missing")
# These would send git, or `cd -`, back to the original workspace.
_DROPPED_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "OLDPWD")


def environment(ws: Workspace, fork: Workspace, directory: str) -> dict[str, str]:
    """Our environment, with search paths and the active virtual environment moved from `ws` into `fork`."""

    def moved(path: str) -> str:
        is_inside = files.is_within(path, ws.repo.root)
        return fork.repo.root + path.removeprefix(ws.repo.root) if is_inside else path

    variables = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    for name, value in variables.items():
        if name.endswith("PATH") or name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
            variables[name] = os.pathsep.join(map(moved, value.split(os.pathsep)))
    return {**variables, "PWD": directory}


def needs_setup(gaps: Sequence[Gap]) -> bool:
    """Whether the fork lacks something that a setup command could make."""
    return any(gap.kind in _REBUILDABLE_GAPS for gap in gaps)


def remaining_gaps(fork: Repository, gaps: Sequence[Gap]) -> list[Gap]:
    """The gaps that a successful setup command has not filled."""

    def was_rebuilt(gap: Gap) -> bool:
        if gap.kind not in _REBUILDABLE_GAPS or not gap.path:
            return False
        return os.path.lexists(os.path.join(os.fsencode(fork.root), gap.path))

    return [gap for gap in gaps if not was_rebuilt(gap)]
