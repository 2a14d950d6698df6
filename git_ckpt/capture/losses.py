"""Notices what a command has destroyed that is in no checkpoint's state: another worktree, or the reflogs.

Each gets a name among a checkpoint's changed paths, so that the entry which destroyed it is one that `undo` takes back.
"""

from dataclasses import replace

from git_ckpt import paths
from git_ckpt.git.repository import workspace_ids
from git_ckpt.journal.entries import COMMAND, FOREGROUND, TOOL, Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.commits import MAIN
from git_ckpt.store.store import Store

REFLOGS = "logs"
WORKTREES = "worktrees/"  # and a workspace's id
REMOVAL_SEEN = "removal_seen"  # a fact of a workspace: a checkpoint has recorded that its worktree is gone


def removed_worktrees(store: Store, journal: Journal) -> list[str]:
    """The ids of the workspaces whose removal this workspace's next checkpoint is to record."""
    common_dir = store.repo.common_dir

    def find() -> list[str]:
        gone = journal.roots().keys() - {MAIN, journal.workspace, *workspace_ids(common_dir)}
        return [id for id in sorted(gone) if _is_unrecorded(journal.of_workspace(id))]

    candidates = store.remembered("removed worktrees", files.signature(f"{common_dir}/worktrees"), find)
    removed = [id for id in candidates if _is_unrecorded(journal.of_workspace(id))]
    if removed:  # it is left to the worktree in which the command runs
        busy = {entry.workspace for entry in journal.running_anywhere() if _may_have_done_it(entry)}
        if journal.workspace not in busy and busy.difference(removed):
            return []
    return removed


def _is_unrecorded(journal: Journal) -> bool:
    return not journal.facts.get(REMOVAL_SEEN) and journal.checkpoints.has_live()


def _may_have_done_it(entry: Entry) -> bool:
    return entry.kind in (COMMAND, TOOL) and entry.role == FOREGROUND


def record_removals(journal: Journal, removed: list[str], tip: int) -> list[Entry]:
    """Marks them as seen. Returns any entries that it has opened here, for the caller to end.

    A command that removed the worktree that it was typed in has an entry only there, where nobody can undo it.
    """
    is_busy = any(map(_may_have_done_it, journal.running()))
    adopted = []
    for other in map(journal.of_workspace, removed):
        other.facts.set(REMOVAL_SEEN, True)
        for entry in other.running():
            if _may_have_done_it(entry) and not is_busy:
                adopted.append(journal.add(replace(entry, before=tip, key="", parent=None, turn=None, directory=".")))
    return adopted


def journal_paths(removed: list[str], *, reflogs: bool) -> list[bytes]:
    names = [WORKTREES + id for id in removed] + ([REFLOGS] if reflogs else [])
    return list(map(paths.of_git_state, names))


def name_of(path: bytes) -> str | None:
    """The loss that a changed path stands for, if it stands for one."""
    name = paths.git_state_name(path) if paths.is_git_state(path) else ""
    return name if name == REFLOGS or name.startswith(WORKTREES) else None
