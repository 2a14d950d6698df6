"""Starts a command's scan before its code is loaded, because each takes about half of the command's time.

The worktree's lock is not held yet. So the scan counts only if nobody has held the lock since it began: they could have
recorded a newer state. Whoever releases the lock stamps its file, which is how that shows.
"""

import os

from git_ckpt.git.repository import Repository
from git_ckpt.platform import files, threads
from git_ckpt.scan.table import StatTable


class EarlyScan:
    """Raises `OSError` if the repository has no store yet, or one that we may not write."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        with open(f"{repo.own_dir}/lock", "rb") as lock:
            self.began = files.clock(lock.fileno())
        self._root_fd = os.open(repo.root, os.O_RDONLY | os.O_DIRECTORY)  # stays open until the command exits
        self.wait = threads.meanwhile(self._scan)

    def _scan(self) -> StatTable:
        table = StatTable.load(self._root_fd, f"{self._repo.own_dir}/table")
        table.scan_ahead(self.began)
        return table

    def counts(self, repo: Repository, lock_fd: int) -> bool:
        """The caller has just taken the lock. Timestamps of whole seconds cannot show who held it before."""
        is_exact = self.began % 10**9 != 0
        return repo is self._repo and is_exact and os.fstat(lock_fd).st_ctime_ns == self.began
