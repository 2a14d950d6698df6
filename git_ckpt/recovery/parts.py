"""Brings back the parts of a git directory that no checkpoint holds: objects, reflogs, submodules and worktrees."""

import os
from collections.abc import Mapping

from git_ckpt.capture import losses
from git_ckpt.journal.entries import Entry
from git_ckpt.recovery import finding, recover
from git_ckpt.restore import goals, intent, undo
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.protocol import Aim
from git_ckpt.restore.report import Gap
from git_ckpt.spare import cutting, git_files, mirror, objects, reflogs, vault_files
from git_ckpt.spare.directory import Spare
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

OBJECTS, VAULT = "objects", "ckpt/vault"


def mend_first(ws: Workspace, aim: Aim, named: Entry | None, *, dry_run: bool) -> Aim:
    """Puts deleted parts of the git directory back, and returns what an undo should then aim for.

    Their deletion is the accident, although no checkpoint shows it. So a plain undo must not go on to earlier work.
    """
    if are_returning(ws) and not named:  # an undo was killed just before its end
        return lambda current: _only(current, ws.journal.facts.get(intent.RETURNING))
    spare = ws.spare.current()
    newest = named or finding.newest_command(ws.journal)
    culprit = newest if newest and not newest.undone and finding.is_destructive(ws.journal, newest) else None
    names = _deleted(ws, spare, with_repositories=bool(culprit)) if spare else []
    if not (spare and names):
        return aim
    if not dry_run:
        _put_back(ws, spare, names)

    def mended(current: State) -> Goal:
        if not (named or culprit):
            return _only(current, dict.fromkeys(names, 0))
        goal = undo.undo(ws, current, entry=named or culprit)
        return goal._replace(returning={**goal.returning, **dict.fromkeys(names, 0)})

    return mended


def _only(current: State, returning: Mapping[str, int]) -> Goal:
    return goals.of_state("undo", "the damage to the git directory", current)._replace(returning=returning)


def _deleted(ws: Workspace, spare: Spare, *, with_repositories: bool) -> list[str]:
    """The names of the parts that the spare has, and that the repository has lost and still needs."""
    names = git_files.lost_repositories(ws.repo.common_dir, spare) if with_repositories else []
    if objects.dropped_by_git(ws.repo, spare) and not cutting.is_connected(ws.repo.git):
        names.append(OBJECTS)
    if vault_files.lost(ws.store.directory, spare, ws.store.vault.files()):
        names.append(VAULT)
    return names


def _put_back(ws: Workspace, spare: Spare, names: list[str]) -> None:
    """It only adds files, so it can be run again."""
    for name in names:
        if name == OBJECTS:
            objects.put_back_files(spare, f"{ws.repo.common_dir}/objects", objects.dropped_by_git(ws.repo, spare))
        elif name == VAULT:
            vault_files.put_back(
                spare, ws.store.directory, vault_files.lost(ws.store.directory, spare, ws.store.vault.files())
            )
        else:
            draft, target = f"{ws.worktree.own_dir}/returning-part", f"{ws.repo.common_dir}/{name}"
            mirror.remove(draft)
            mirror.copy_tree(f"{spare.git}/{name}", draft, git_files.is_immutable)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(draft, target)
    ws.store.objects.close()
    ws.store.forget_caches()


def are_returning(ws: Workspace) -> bool:
    """Whether an undo has finished, but for what `finish_returning` does."""
    return bool(ws.journal.facts.get(intent.RETURNING)) and intent.load(ws.journal) is None


def finish_returning(ws: Workspace) -> list[Gap]:
    """Brings back the worktrees and reflogs of the entries that a restore has taken back. The caller holds no lock."""
    if not are_returning(ws):
        return []
    gaps, roots = [], ws.journal.roots()
    for name, checkpoint in ws.journal.facts.get(intent.RETURNING).items():
        id = name.removeprefix(losses.WORKTREES)
        if name == losses.REFLOGS:
            with ws.store.locked():
                spare = ws.spare.current()
                if not (spare and reflogs.put_back(ws.repo, spare, checkpoint)):
                    gaps.append(Gap("ref", None, "the expired reflogs are not in the spare any more", is_final=True))
        elif name.startswith(losses.WORKTREES) and id in roots:
            gaps += recover.bring_back_worktree(ws.repo.common_dir, id, roots[id], "recover", ws.store.progress)
        elif name.startswith(losses.WORKTREES):
            gaps.append(Gap("worktree", None, f"the checkpoints of worktree '{id}' have expired", is_final=True))
    with ws.store.transaction():
        ws.journal.facts.set(intent.RETURNING, None)
        ws.spare.note_git_change()
    return gaps
