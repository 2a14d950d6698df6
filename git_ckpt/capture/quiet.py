"""Tells at a glance that a checkpoint would be the same as the last one, so that the daemon need not take it.

The watcher answers for the workspace's files. All else that a checkpoint reads is in a few dozen files, whose stats are
noted afterwards, when no hook is waiting. Whatever is added to a checkpoint must be added to `_sources` too.
"""

import os
from typing import NamedTuple

from git_ckpt.attribution import announcements
from git_ckpt.capture import cached_reads, git_state, misses
from git_ckpt.capture.checkpoint import START_OVER
from git_ckpt.capture.hints import Hints
from git_ckpt.capture.watcher import Watcher
from git_ckpt.config.loader import Config
from git_ckpt.git import head, rules
from git_ckpt.git import state as git_files
from git_ckpt.platform import files
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


class _Noted(NamedTuple):
    state: bytes  # the hash of the last checkpoint's
    config: Config
    sources: list[str]
    signatures: list[files.Signature]


class Quiet:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._noted: _Noted | None = None
        self._began_at: int | None = None  # of a checkpoint that is yet to be noted, on the file system's clock

    def hints(self, worktree: Worktree) -> Hints:
        """The watcher's, for a checkpoint that has to be taken."""
        hints = self._watcher.hints(worktree)
        self._noted, self._began_at = None, hints.as_of
        return hints

    def note_checkpoint(self, ws: Workspace) -> None:
        """Call it after each request. If that took a checkpoint, and nothing raced it, the quiet counts from there."""
        began_at, self._began_at = self._began_at, None
        tip = ws.journal.checkpoints.tip() if began_at else None
        if not (began_at and tip and tip.state):
            return
        state, table = ws.store.state(tip), ws.worktree.table
        is_whole = state.git and not (state.unsettled or table.suspects) and table.manifest == state.manifest
        # The directories above an included path are not watched.
        if is_whole and not ws.config["scope.include"]:
            sources = _sources(ws, state)
            signatures = list(map(files.signature, sources))
            if all(_last_change(source) < began_at for source in sources):
                self._noted = _Noted(tip.state, ws.config, sources, signatures)

    def holds(self, ws: Workspace) -> bool:
        """Whether a checkpoint now would find and record nothing. Call it inside the transaction."""
        noted, journal = self._noted, ws.journal
        if noted is None or noted.config is not ws.config or not self._watcher.has_seen_nothing():
            return False
        tip = journal.checkpoints.tip()
        return (
            tip is not None
            and tip.state == noted.state
            and list(map(files.signature, noted.sources)) == noted.signatures
            and not journal.facts.get(START_OVER)
            and cached_reads.is_anchored(ws.repo, ws.store, journal)
            and not misses.is_marked(ws.worktree)
            and not announcements.waiting(ws.worktree.own_dir)
            and all(ws.store.presence.is_alive(entry.owner) for entry in journal.running())
        )


def _sources(ws: Workspace, state: State) -> list[str]:
    """The files and directories, beyond the watcher's, of which one changes whenever a checkpoint would."""
    repo = ws.repo
    git_names = (*git_files.SETTINGS, *git_files.operation_names(repo))
    found = [
        repo.git_dir,  # an operation begins with a new file here
        f"{repo.git_dir}/index",
        f"{repo.common_dir}/worktrees",
        f"{repo.common_dir}/logs/HEAD",
        *head.ref_files(repo.git_dir, repo.common_dir, state.head.branch),
        *git_state.places_of_refs(ws.journal),
        *(git_files.location(repo, name) for name in git_files.SETTINGS),
        *(git_files.location(repo, name) for name, _ in git_files.list_files(repo, git_names)),
        *rules.outside_rule_files(repo),
        *repo.settings_files,
    ]
    for root in state.nested:
        found += head.NestedRepository(os.path.join(repo.root, os.fsdecode(root))).head_files()
    return list(dict.fromkeys(found))


def _last_change(path: str) -> int:
    """A file's ctime. One that is missing went no later than the last change of the nearest directory above it."""
    while not (signature := files.signature(path)) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return signature[-1] if signature else 0
