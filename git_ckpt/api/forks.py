"""`fork`: a new worktree in a checkpoint's state."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base
from git_ckpt.api.children import Child
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.workspace import Workspace as Core

if TYPE_CHECKING:
    from git_ckpt.restore import report


class ForkMethods(Base):
    def _set_up_fork(self, ws: Core, fork: Core, gaps: Sequence["report.Gap"]) -> tuple[int, list["report.Gap"]]:
        """Runs the workspace's `fork.setup` in a fork. Returns its status, and the gaps that remain."""
        from git_ckpt.capture import recording
        from git_ckpt.forks import setup
        from git_ckpt.journal.redact import redact
        from git_ckpt.restore import report

        command, root = ws.config["fork.setup"], fork.repo.root
        shown = redact(command, ws.config["journal.redact"])
        entry = recording.begin(fork, CommandEntry(command=shown, directory="."), os.getpid())
        variables = setup.environment(ws, fork, root)
        announcement = f"Setting up the fork: {shown}"
        ended = self._run_child(Child(["sh", "-c", command], root, variables, output=2, announcement=announcement))
        if ended.interrupted_by:
            raise KeyboardInterrupt
        recording.end(fork, entry, ended.status)
        if ended.status:
            return ended.status, [*gaps, report.Gap("setup", None, f"fork.setup failed with exit {ended.status}")]
        return 0, setup.remaining_gaps(fork.repo, gaps)
