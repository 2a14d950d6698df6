"""The work that no hook waits for: publishing, gc, compressing and tidying the spare. The daemon has a child do it."""

import subprocess
import sys
from collections.abc import Callable

from git_ckpt.capture.publish import publish_some
from git_ckpt.maintenance import schedule
from git_ckpt.store import compression
from git_ckpt.store.git_tier import MOST_UNPACKED_SIZE
from git_ckpt.workspace import Workspace

_PATIENCE = 60  # seconds for which a gc waits for a moment between hooks


def run(ws: Workspace, log: Callable[[str], object]) -> None:
    """What is published is packed as it comes, so that a backlog never lies in git's objects whole."""
    is_more_waiting = True
    while is_more_waiting:
        newest = ws.journal.checkpoints.highest_id()
        try:
            is_more_waiting = publish_some(ws.repo, ws.store, ws.journal)
        finally:  # if the disk is too full to publish, a gc may help
            if schedule.is_due(ws.store, ws.journal, ws.config):
                from git_ckpt.maintenance import gc

                if failure := gc.run_if_due(ws, _PATIENCE):
                    log(f"gc failed: {failure.message!r}\n")
        is_more_waiting |= ws.journal.checkpoints.highest_id() != newest and schedule.needs_room(ws.store, ws.config)
    ws.spare.tidy()


def compress_while_idle(ws: Workspace) -> None:
    """It stops when this worktree takes a checkpoint, and does nothing while a gc is running."""
    store, tip = ws.store, ws.journal.checkpoints.tip()
    if compression.is_due(store.vault) and store.locks.gc.try_to_take():
        with store.locks.gc.held():
            compression.compress_new(store, lambda: ws.journal.checkpoints.tip() != tip)


def has_other_work(ws: Workspace) -> bool:
    """Besides publishing."""
    return (
        schedule.is_due(ws.store, ws.journal, ws.config) or ws.spare.is_untidy() or compression.is_due(ws.store.vault)
    )


def is_urgent(ws: Workspace) -> bool:
    """Whether the work must not wait until the daemon is idle, because commands are filling the budget."""
    most_waiting = min(MOST_UNPACKED_SIZE / 2, max(ws.config["vault.max_size"] / 4, schedule.LEAST_GROWTH_BYTES))
    return ws.store.size_to_publish >= most_waiting or schedule.needs_room(ws.store, ws.config)


class Child:
    """The daemon's handle on the process that calls `run`. There is one at a time."""

    def __init__(self, root: str) -> None:
        self._command = [sys.executable, "-E", "-m", "git_ckpt.daemon", "tidy", root]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, cwd="/")

    def stop(self) -> None:
        """Like any gc, it may be ended at any point."""
        if self._process:
            self._process.terminate()
            self._process.wait()
