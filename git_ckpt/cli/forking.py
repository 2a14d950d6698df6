"""Runs commands in a fork: their environment, and `fork.setup`."""

import os
from collections.abc import Sequence

from git_ckpt.capture import recording
from git_ckpt.cli import child
from git_ckpt.cli.console import Console, escape
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.journal.redact import redact
from git_ckpt.platform import files
from git_ckpt.restore.report import Gap
from git_ckpt.workspace import Workspace

_REBUILDABLE = ("watched", "unportable", "missing")
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "OLDPWD")


def environment(ws: Workspace, fork: Workspace, directory: str) -> dict[str, str]:
    """Ours, for a command in a fork. A search path or an active environment in the workspace becomes the fork's."""

    def moved(path: str) -> str:
        is_inside = files.is_within(path, ws.repo.root)
        return fork.repo.root + path.removeprefix(ws.repo.root) if is_inside else path

    kept = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    paths = (name for name in kept if name.endswith("PATH") or name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    return {
        **kept,
        **{name: os.pathsep.join(map(moved, kept[name].split(os.pathsep))) for name in paths},
        "PWD": directory,
    }


def needs_setup(gaps: Sequence[Gap]) -> bool:
    return any(gap.kind in _REBUILDABLE for gap in gaps)


def set_up(ws: Workspace, console: Console, fork: Workspace, gaps: Sequence[Gap]) -> tuple[int, list[Gap]]:
    """Runs the workspace's `fork.setup` in a fork. Returns its status, and the gaps that it has not filled."""
    command, root = ws.config["fork.setup"], fork.repo.root
    shown = redact(command, ws.config["journal.redact"])
    if not console.is_quiet:
        console.write(f"Setting up the fork: {escape(shown)}\n", 2)
    entry = recording.begin(fork, CommandEntry(command=shown, directory="."), os.getpid())
    signals: list[int] = []
    words, variables = ["sh", "-c", command], environment(ws, fork, root)
    status = child.run(console, words, directory=root, environment=variables, output=2, signals=signals)
    if signals:
        raise KeyboardInterrupt
    recording.end(fork, entry, status)
    if status:
        return status, [*gaps, Gap("setup", None, f"fork.setup failed with exit {status}")]
    made = {gap.path for gap in gaps if gap.path and os.path.lexists(os.path.join(os.fsencode(root), gap.path))}
    return status, [gap for gap in gaps if gap.kind not in _REBUILDABLE or gap.path not in made]
