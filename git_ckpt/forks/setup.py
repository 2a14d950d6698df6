"""What commands need in order to run in a fork: an environment that points into it, and `fork.setup`."""

import os
from collections.abc import Mapping, Sequence

from git_ckpt.forks import respelling, venvs
from git_ckpt.forks.respelling import Moves
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.restore.report import Gap
from git_ckpt.workspace import Workspace

_REBUILDABLE_GAPS = ("watched", "unportable", "missing")
# These would send git, or `cd -`, back to the original workspace.
_DROPPED_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "OLDPWD")
_PLACE_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT", "UV_PROJECT_ENVIRONMENT")


def environment(ws: Workspace, fork: Workspace, directory: str) -> dict[str, str]:
    """Our environment, with search paths and the active virtual environment moved from `ws` into `fork`."""
    own = with_own_environment(ws) or os.environ
    variables = {name: value for name, value in own.items() if name not in _DROPPED_VARIABLES}
    variables = _with_moved_paths(variables, {ws.repo.root: fork.repo.root})
    active = variables.get("VIRTUAL_ENV")
    if active and not files.is_within(active, fork.repo.root):
        # Its editable installs would import the workspace's code. Python looks in PYTHONPATH first.
        sources = (_moved(path, {ws.repo.root: fork.repo.root}) for path in venvs.editable_sources(active))
        if in_fork := [path for path in sources if files.is_within(path, fork.repo.root)]:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), *in_fork]))
    return {**variables, "PWD": directory}


def with_own_environment(ws: Workspace) -> dict[str, str] | None:
    """Our environment, if it has another worktree's virtual environment active and this one has its counterpart."""
    if not os.environ.get("VIRTUAL_ENV"):
        return None
    active = os.path.realpath(os.environ["VIRTUAL_ENV"])
    own = respelling.moved(active, dict.fromkeys(ws.journal.roots().values(), ws.repo.root))
    if own == active or not os.path.exists(f"{own}/pyvenv.cfg"):
        return None
    return _with_moved_paths(os.environ, {active: own})


def command(ws: Workspace, fork: Workspace, words: Sequence[str]) -> list[str]:
    """A program of the workspace's virtual environment that is named by its absolute path is the fork's too."""
    bin_directory, name = os.path.split(words[0])
    if os.path.isabs(bin_directory) and os.path.exists(f"{os.path.dirname(bin_directory)}/pyvenv.cfg"):
        return [os.path.join(_moved(bin_directory, {ws.repo.root: fork.repo.root}), name), *words[1:]]
    return list(words)


def _with_moved_paths(variables: Mapping[str, str], moves: Moves) -> dict[str, str]:
    return {
        name: os.pathsep.join(_moved(path, moves) for path in value.split(os.pathsep))
        if name.endswith("PATH") or name in _PLACE_VARIABLES
        else value
        for name, value in variables.items()
    }


def _moved(path: str, moves: Moves) -> str:
    """A shell may have reached the directory through a symlink."""
    for spelling in (path, os.path.realpath(path)) if os.path.isabs(path) else ():
        if (moved := respelling.moved(spelling, moves)) != spelling:
            return moved
    return path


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
