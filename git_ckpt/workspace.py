"""Opens the parts of a workspace together.

An operation that needs most of them, such as taking a checkpoint or restoring one, is given the whole
`Workspace`. Any other function takes only the parts that it uses.
"""

import os
import sqlite3
from contextlib import ExitStack, suppress

from git_ckpt.config.loader import Config, Follower
from git_ckpt.git.repository import Repository
from git_ckpt.journal import migration
from git_ckpt.platform import processes
from git_ckpt.spare.updater import Updater
from git_ckpt.store.store import Progress, Store
from git_ckpt.worktree import Worktree


class Workspace:
    """Use it in a `with`.

    `store` and `spare` are shared by all the worktrees of the repository. `worktree`, `journal` and `config` are
    this one's own. A scratch copy of a repository gets no spare.
    """

    def __init__(
        self, repo: Repository, progress: Progress | None = None, *, lenient: bool = False, is_scratch: bool = False
    ) -> None:
        self.repo = repo
        self.is_lenient = lenient  # if so, a broken settings file is a warning, and its last good content is used
        self._settings = Follower(repo, self._was_agent_at_work)
        self.holding_config = self._settings.holding
        with ExitStack() as opened:
            self.store = Store(repo, progress, around_transaction=self.holding_config)
            opened.callback(self.store.close)
            self.worktree = Worktree(repo, self.store)
            opened.callback(self.worktree.close)
            self.journal = migration.open_journal(self.store, self.worktree.workspace_id())
            self.spare = Updater(self.store, self.journal, lambda: self.config)
            self.spare.is_paused = is_scratch
            opened.callback(self.spare.close)
            opened.callback(self._leave)
            if not self.journal.is_registered(repo.root):
                self._register()
            self.close = opened.pop_all().close

    def _register(self) -> None:
        if self.store.is_read_only:
            return
        with self.store.transaction():
            self.journal.register(os.path.basename(self.repo.root))
            self.journal.set_root(self.repo.root)

    def _leave(self) -> None:
        if self.store.presence.is_held:
            has_open_entries = True
            with suppress(sqlite3.Error):
                has_open_entries = any(map(processes.is_here, self.journal.running_owners()))
            self.store.presence.release(has_open_entries=has_open_entries)

    def _was_agent_at_work(self, when: float) -> bool:
        """Whether a tool call may have been running at a time."""
        if self.journal.had_open_call(when):
            return True
        # A call whose hook got no checkpoint has no entry yet.
        last = self.journal.last_agent_entry(when) if os.path.exists(f"{self.repo.own_dir}/missed") else None
        return last is not None and self.store.presence.is_alive(last.owner)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def config(self) -> Config:
        """The settings as they are now. They do not change during a transaction or `holding_config`."""
        return self._settings.current(lenient=self.is_lenient)
