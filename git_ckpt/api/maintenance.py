"""`gc`, `fsck`, `purge` and `doctor`: looking after the store and the set-up."""

import os
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base, Path, explaining_errors
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.config import enabling
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git.repository import Repository
from git_ckpt.ipc import control
from git_ckpt.paths import as_text
from git_ckpt.sizes import format_size
from git_ckpt.spare import directory as spares
from git_ckpt.spare.git_files import REPLACED
from git_ckpt.spare.guard import is_run_by_agent

if TYPE_CHECKING:
    from git_ckpt.maintenance import damage


class Collected(Result):
    dropped: int  # automatic checkpoints
    thinned: int  # old versions of files, taken out of checkpoints that stay
    kept: int
    forgotten: int  # entries
    worktrees: list[str]  # removed ones whose automatic checkpoints have now gone
    size_before: int  # of the vault
    size: int
    git_size: int  # of the checkpoints' own objects in git


class Damage(Result):
    checkpoint: str
    ref: str | None
    paths: list[str]  # whose content is lost
    reasons: list[str]  # whatever else is wrong
    directories: set[str] = field(metadata=NOT_IN_JSON)  # those of `paths` that are


class Verified(Result):
    ok: bool
    checkpoints: int
    blobs: int
    notes: list[str]  # the repairs; in a dry run, what needs them
    repaired: list[Damage]
    dropped: list[Damage]
    damaged: list[Damage]


class Remains(Result):
    """Where purged content can still be found."""

    in_workspace: list[str]
    in_index: list[str]
    in_history: list[str]
    copies: list[str]  # other paths with the same content


class Purged(Result):
    paths: list[str]
    checkpoints: int
    refs: list[str]  # the saved ones that moved
    remains: Remains
    prune: str | None  # the git command that deletes the objects which are now unreachable

    @property
    def is_partial(self) -> bool:
        """Whether checkpoints still hold the content, by way of the index, a commit or a copy."""
        return bool(self.remains.in_index or self.remains.in_history or self.remains.copies)


class Removed(Result):
    refs: list[str]
    saved: int
    size: int  # of the store
    prune: str | None
    summary: str = field(metadata=NOT_IN_JSON)  # all that goes, in words
    unhooked: list[str] = field(metadata=NOT_IN_JSON)  # the agents' settings files that had our hooks


class Finding(Result):
    check: str
    status: str  # ok, note or problem; a note is something not set up, which may be as the user wants it
    detail: str
    fix: str | None


class Diagnosis(Result):
    healthy: bool
    findings: list[Finding]


class MaintenanceMethods(Base):
    def gc(self, *, dry_run: bool = False) -> Collected:
        """Drops old automatic checkpoints, and frees their space."""
        from git_ckpt.maintenance import gc

        with self._open() as ws:
            if not dry_run:
                self._clear_abandoned_forks(ws)
            collected = Collected(**gc.collect(ws, dry_run=dry_run)._asdict())
            limit = ws.config["vault.max_size"]
        if collected.size + collected.git_size > limit:
            self._warn(
                f"saved, safety and newest checkpoints need more than vault.max_size ({format_size(limit)})",
                "'git ckpt list' shows the saved ones, and 'git ckpt drop' lets one go",
            )
        return collected

    @explaining_errors()
    def fsck(self, *, dry_run: bool = False, drop: bool = False) -> Verified:
        """Verifies every checkpoint, and repairs what it can. With `drop`, it gives up those that it cannot."""
        from git_ckpt.maintenance import fsck
        from git_ckpt.store import integrity

        if dry_run and drop:
            raise UsageError("--drop does not go with --dry-run")
        self.close()  # the journal may be about to be replaced
        notes = []
        if dry_run:
            if fault := integrity.journal_fault(self._repo):
                raise CkptError(
                    f"the journal is damaged: {fault}",
                    f"'git ckpt fsck' sets it aside as {integrity.SET_ASIDE}, "
                    "and makes another from the refs and the vault",
                )
        elif fault := integrity.set_aside_if_damaged(self._repo):
            notes.append(f"the journal was damaged ({fault}), and is set aside as {integrity.SET_ASIDE}")
        with self._open(lenient=True) as ws:
            verdict = fsck.check(ws, repair=not dry_run, drop=drop)
        notes += verdict.repairs
        return Verified(
            ok=not verdict.damaged and not (dry_run and notes),
            checkpoints=verdict.checkpoints,
            blobs=verdict.blobs,
            notes=notes,
            repaired=[_describe_damage(each) for each in verdict.repaired],
            dropped=[_describe_damage(each) for each in verdict.dropped],
            damaged=[_describe_damage(each) for each in verdict.damaged],
        )

    def purge(self, paths: Sequence[Path], *, force: bool = False, dry_run: bool = False) -> Purged:
        """Takes paths out of every checkpoint, for good. Paths that match everything need `force`."""
        from git_ckpt.maintenance import purge, removal

        if not paths:
            raise UsageError("name some paths to purge")
        with self._open() as ws:
            pathspec = self._pathspec(ws, paths)
            matches_everything = not pathspec.included or any(not spec.path.strip(b"*") for spec in pathspec.included)
            if matches_everything and not force:
                raise CkptError("that would take every file out of every checkpoint", "confirm it with --force")
            if not dry_run and is_run_by_agent():
                ws.spare.let_go()
            done = purge.purge(ws, pathspec, dry_run=dry_run)
            if not dry_run:
                ws.spare.follow_purge()
                self._warn_of_other_spares(ws.repo)
            return Purged(
                paths=[as_text(path) for path in done.paths],
                checkpoints=done.checkpoints,
                refs=done.saved,
                remains=Remains(
                    in_workspace=[as_text(path) for path in done.in_workspace],
                    in_index=[as_text(path) for path in done.in_index],
                    in_history=[as_text(path) for path in done.in_history],
                    copies=[as_text(path) for path in done.copies],
                ),
                prune=removal.prune_command(ws.repo),
            )

    @explaining_errors()
    def purge_all(self, *, force: bool = False, dry_run: bool = False) -> Removed:
        """Removes all checkpoints of all worktrees, the journal and our settings. It must be confirmed by `force`."""
        from git_ckpt.maintenance import removal

        repo = self._repo
        traces = removal.find(repo)
        summary = (
            f"all checkpoints of all worktrees ({traces.saved:,} saved), "
            f"the journal, the vault ({format_size(traces.size)}) and the spare"
        )
        if not (force or dry_run):
            raise CkptError(f"this would remove {summary}, and cannot be undone", "confirm it with --force")
        unhooked: list[str] = []
        if not dry_run:
            self.close()
            own = None if is_run_by_agent() else spares.of_store(repo.common_dir)

            def unhook() -> None:
                unhooked.extend(self._unhook_all_worktrees())
                if own:  # now that no daemon can write to it
                    own[0].remove()

            removal.remove(repo, unhook)
            self._warn_of_other_spares(repo)
        prune = removal.prune_command(repo)
        if prune and not dry_run and enabling.enabled_since(repo) is not None:
            self._warn(
                "hooks are on for all repositories, so the next command here starts afresh",
                "'git ckpt disable' turns them off here, 'git ckpt disable --all' everywhere",
            )
        return Removed(**traces._asdict(), prune=prune, summary=summary, unhooked=unhooked)

    def _warn_of_other_spares(self, repo: Repository) -> None:
        """A purge reaches only the repository's present spare, and an agent's purge not even that."""
        for spare, record in spares.readable():
            if record.git_dir == repo.common_dir and not spare.is_claimed(record):
                self._warn(
                    f"an earlier spare of this place is not purged, and lasts {spares.DAYS_KEPT} days",
                    f"a person can remove it with 'git ckpt recover --forget {spare.id}'",
                )
        if os.path.isdir(replaced := f"{repo.common_dir}/{REPLACED}"):
            self._warn(f"'{replaced}' holds what a recovery found in its way, and is not purged")

    def _unhook_all_worktrees(self) -> list[str]:
        """Stops the daemons, and takes our hooks out of the agents' settings. Returns the files that changed."""
        from git_ckpt.agents.adapters import AGENTS, adapter_for
        from git_ckpt.agents.installing import Installation
        from git_ckpt.agents.registering import Registration
        from git_ckpt.maintenance import worktrees

        control.stop_all(self._repo.common_dir)
        changed = []
        for worktree in worktrees.reachable(self._repo):
            for agent in AGENTS:
                try:
                    if (server := Registration(adapter_for(agent), worktree).uninstall()).changed:
                        changed.append(server.path)
                    installation = Installation(adapter_for(agent), worktree)
                    if installation.is_present() and installation.uninstall().changed:
                        changed.append(installation.path)
                except CkptError as error:
                    self._warn(error.message, *error.hints)
        return list(dict.fromkeys(changed))

    @explaining_errors()
    def doctor(self, *, on_finding: Callable[[Finding], None] | None = None) -> Diagnosis:
        """Fires each hook in a scratch repository, and checks the set-up. It also works outside a repository.

        This starts the user's shells and can take seconds, so `on_finding` is given each finding as it is made.
        """
        from git_ckpt.doctor import checkup
        from git_ckpt.doctor.findings import PROBLEM

        findings = []
        for each in checkup.run(self._repo_if_any):
            findings.append(Finding(**each._asdict()))
            if on_finding:
                on_finding(findings[-1])
        return Diagnosis(healthy=all(finding.status != PROBLEM for finding in findings), findings=findings)


def _describe_damage(damaged: "damage.Damaged") -> Damage:
    return Damage(
        checkpoint=damaged.subject.name,
        ref=damaged.subject.ref,
        paths=[as_text(path) for path in sorted(damaged.lost)],
        reasons=damaged.faults,
        directories={as_text(path) for path, item in damaged.lost.items() if item.is_directory},
    )
