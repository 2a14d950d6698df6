"""`restore`, `undo`, `redo` and `revert`, and the report that each of them returns."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from git_ckpt.api.base import Base, Core, Path, explaining_errors
from git_ckpt.api.entries import Effect, EntrySummary, Gap, describe_effect, summarize_entry
from git_ckpt.api.results import IN_JSON_IF_SET, NOT_IN_JSON, Result
from git_ckpt.errors import CkptError, NothingToUndoError, UnclearUndoError, UsageError
from git_ckpt.git.repository import NoWorkspaceError, Repository
from git_ckpt.paths import as_text
from git_ckpt.spare import directory as spares

if TYPE_CHECKING:
    from git_ckpt.agents.rewind import Point, Rewound
    from git_ckpt.git.head import Head
    from git_ckpt.recovery.finding import Loss
    from git_ckpt.restore import report as core
    from git_ckpt.restore.elsewhere import Part
    from git_ckpt.restore.goals import Goal
    from git_ckpt.restore.protocol import Aim
    from git_ckpt.restore.revisions import Target
    from git_ckpt.store.state import State

_NO_TRANSCRIPT = "the agent showed no transcript that could be stored, so its conversation cannot be restored"


class RestoredPath(Result):
    path: str
    action: str  # create, modify or delete
    sources: list[str]
    entries: list[int]  # every entry that may have made the change that is taken back, oldest first
    unsure: bool


class RestoredRef(Result):
    """A ref, or one of git's own files, that a restore changes."""

    name: str
    action: str  # create, modify or delete
    entries: list[int]
    unsure: bool = field(metadata=NOT_IN_JSON)


class Process(Result):
    """A process that an undone entry started, and that is still running."""

    entry: int
    pid: int
    command: str


class RestoreGap(Gap):
    cause: str = field(metadata=NOT_IN_JSON)  # the reason, without the commands that changed the path
    unsure: bool = field(metadata=NOT_IN_JSON)


class Heads(Result):
    """HEAD at the checkpoint (`then`), before the restore (`was`) and after it (`now`)."""

    then: str | None
    now: str | None
    was: str | None
    branch_then: str | None
    branch_now: str | None
    is_moved: bool = field(metadata=NOT_IN_JSON)  # by the restore
    is_as_then: bool = field(metadata=NOT_IN_JSON)
    then_in_words: str = field(metadata=NOT_IN_JSON)
    now_in_words: str = field(metadata=NOT_IN_JSON)
    was_in_words: str = field(metadata=NOT_IN_JSON)


class ComparedState(Result):
    name: str
    outcome: str  # same, drifted, restored, failed or unknown
    captured: int | None  # the entry whose capture it was compared with


class Conversation(Result):
    """An agent's conversation, forked as it was at a checkpoint."""

    agent: str
    original: str
    id: str | None
    transcript: str | None
    resume: str | None  # a line for a shell
    prompt: str | None
    pending_call: dict[str, Any] | None
    is_stored: bool = field(metadata=NOT_IN_JSON)  # if not, there was nothing to fork


class Report(Result):
    """What a restore did, or would do, and what it leaves standing."""

    verdict: str  # exact or partial
    action: str
    checkpoint: str
    taken_back: list[int]
    dry_run: bool
    id: int | None
    safety: str | None
    coverage: str
    mix: bool
    head: Heads
    index: bool
    changes: list[RestoredPath]
    refs: list[RestoredRef]  # by their full names; the stash stack is `refs/stash`
    git_files: list[RestoredRef]  # `config`, `hooks/NAME` and the like, and `operation` for a merge or rebase
    kept: list[str]  # changed paths that are left as they are on purpose
    unsure: list[str]  # those of them that may be a person's own edits
    states: list[ComparedState]
    gaps: list[RestoreGap]
    effects: list[Effect]
    observed: str  # how many of the commands ran under the observer: full, some or none
    ran_commands: bool = field(metadata=NOT_IN_JSON)  # if not, there was nothing to observe
    running: list[Process]
    notes: list[str]
    passed_over: bool = field(metadata=NOT_IN_JSON)  # it could do nothing, and the next undo goes on past it
    changes_anything: bool = field(metadata=NOT_IN_JSON)
    conversation: Conversation | None = field(default=None, metadata=IN_JSON_IF_SET)
    worktrees: "list[OtherWorktree] | None" = field(default=None, metadata=IN_JSON_IF_SET)
    time: float = field(metadata=NOT_IN_JSON)  # of the checkpoint
    entries: dict[int, EntrySummary] = field(metadata=NOT_IN_JSON)  # all that the other fields refer to

    @property
    def is_exact(self) -> bool:
        return self.verdict == "exact"


class OtherWorktree(Result):
    """What an undo or a redo of an agent's turn did in another worktree that the turn had changed."""

    path: str
    report: Report


class RestoringMethods(Base):
    """With `dry_run`, a method only plans. With `strict`, it refuses unless the result would be exact."""

    def restore(
        self,
        checkpoint: str | int,
        paths: Sequence[Path] = (),
        *,
        dry_run: bool = False,
        strict: bool = False,
        head: bool = False,
        refs: bool = False,
        keep_outside: bool = False,
        state: bool = False,
        conversation: bool = False,
        only_conversation: bool = False,
    ) -> Report:
        """Brings the workspace, or only `paths`, back to a checkpoint. The options are those of the command."""
        if only_conversation and (paths or head or refs or keep_outside or state):
            raise UsageError("--only-conversation leaves the files, and takes no path or choice about them")
        if (head or refs) and paths:
            raise UsageError(f"{'--head' if head else '--refs'} restores the whole workspace, and takes no paths")
        if refs and keep_outside:
            raise UsageError("--refs brings back all git state, and so does not go with --keep-outside")
        with self._restoring(dry_run=dry_run) as ws:
            from git_ckpt.restore import goals, revisions

            target, pathspec = revisions.resolve(ws, str(checkpoint)), self._pathspec(ws, paths)
            aim = partial(
                goals.of_target,
                ws,
                target=target,
                pathspec=pathspec,
                move_head=head,
                restore_refs=refs,
                keep_outside=keep_outside,
            )
            if conversation or only_conversation:
                files = None if only_conversation else aim
                return _restore_with_conversation(ws, target, files, dry_run=dry_run, strict=strict, state=state)
            named = [spec.path for spec in pathspec.included] if pathspec else []
            return _carry_out(ws, aim, dry_run=dry_run, strict=strict, state=state, named=named)

    def restore_continue(self, *, dry_run: bool = False, strict: bool = False) -> Report:
        """Finishes an interrupted restore."""
        return self._resume_restore(abort=False, dry_run=dry_run, strict=strict)

    def restore_abort(self, *, dry_run: bool = False, strict: bool = False) -> Report:
        """Goes back to where an interrupted restore began."""
        return self._resume_restore(abort=True, dry_run=dry_run, strict=strict)

    def _resume_restore(self, *, abort: bool, dry_run: bool, strict: bool) -> Report:
        with self._restoring(dry_run=dry_run) as ws:
            from git_ckpt.restore import intent

            aim = partial(intent.resume, ws.store, ws.journal, abort=abort)
            report = _carry_out(ws, aim, dry_run=dry_run, strict=strict, resuming=True)
        return _with_losses_back(ws, report)

    def undo(
        self,
        entry: int | str | None = None,
        paths: Sequence[Path] = (),
        *,
        unsure: bool = False,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Report:
        """Takes back `entry`, or else the command, agent turn or restore that the caller means.

        With `paths`, only its changes to those. With `unsure`, also what may be a person's own edits.
        If there is no one thing that is meant, it raises `UnclearUndoError` or `NothingToUndoError`.
        """
        if entry is None and not paths and (report := self._undo_loss(dry_run=dry_run, strict=strict)):
            return report
        with self._restoring(dry_run=dry_run) as ws:
            from git_ckpt.restore import elsewhere, revisions, undo

            if strict and not dry_run and ws.journal.turns_elsewhere():  # so that no worktree changes unless all can
                self.undo(entry, paths, unsure=unsure, dry_run=True, strict=True)
            named = None if entry is None else revisions.entry_named(ws.journal, str(entry))
            aim: Aim = partial(undo.undo, ws, entry=named, pathspec=self._pathspec(ws, paths), unsure=unsure)
            if not paths:
                from git_ckpt.recovery import parts

                aim = parts.mend_first(ws, aim, named, dry_run=dry_run)
            whole_turn = elsewhere.WholeTurn(ws.journal, aim)
            try:
                report = _carry_out(ws, whole_turn.aim, dry_run=dry_run, strict=strict)
            except (UnclearUndoError, NothingToUndoError):
                # The hints can name an outside change that only this attempt has seen, so its entry must be kept.
                self._update_journal(ws, scan=True)
                raise
        return self._in_other_worktrees(
            _with_losses_back(ws, report),
            whole_turn.parts,
            lambda other, prompt: other.undo(prompt, unsure=unsure, dry_run=dry_run, strict=strict),
            strict=strict,
        )

    def _in_other_worktrees(
        self, report: Report, parts: Sequence["Part"], act: Callable[["RestoringMethods", int], Report], *, strict: bool
    ) -> Report:
        """Does the same to a turn's parts in other worktrees, one at a time. Call it without this one's lock."""
        for part in parts:
            with closing(RestoringMethods(part.root, progress=self._progress)) as other:
                try:
                    theirs = act(other, part.prompt)
                except CkptError as error:
                    if strict and report.dry_run:
                        raise
                    _add_gap(report, part.gap(report.action, error.message))
                    continue
            report.worktrees = [*(report.worktrees or ()), OtherWorktree(path=part.root, report=theirs)]
            if not theirs.is_exact:
                report.verdict = "partial"
        return report

    @explaining_errors()
    def _undo_loss(self, *, dry_run: bool, strict: bool) -> Report | None:
        """Recovers, if what `undo` means here is the loss of the repository or of this worktree."""
        from git_ckpt.recovery import finding, marker, recover

        if self._found and not spares.is_git_directory(self._found.common_dir):
            self._forget_repository()
        try:
            found: Repository | None = self._repo
        except NoWorkspaceError:
            found = None
        if found and marker.read(found.own_dir) and not dry_run:
            self._forget_repository()
            return describe_report(recover.finish(found, self._progress))
        loss = finding.at(self._asked_directory, found)
        if loss and finding.is_meant_by_undo(loss, found):
            if strict and not dry_run and not (planned := self._recover(loss, "undo", dry_run=True)).is_exact:
                raise CkptError(
                    "the undo would not be exact, so nothing was changed", *(gap.reason for gap in planned.gaps[:5])
                )
            return self._recover(loss, "undo", dry_run=dry_run)
        if found is None and (elsewhere := finding.latest()):  # as after `cd ..; rm -rf project`
            way_back = f"'git ckpt recover {shlex.quote(elsewhere.root)}' brings it back"
            raise NoWorkspaceError(
                "not a git repository, so there is nothing to undo here", elsewhere.describe(), way_back
            )
        if found and loss:
            self._mention_lost_repository(found)
        return None

    def _recover(self, loss: "Loss", verb: str, *, into: str | None = None, dry_run: bool) -> Report:
        from git_ckpt.recovery import recover

        self._forget_repository()
        if dry_run:
            return describe_report(recover.preview(loss, verb, self._progress, into=into))
        was_directory_gone, was_root_gone = self.directory != self._asked_directory, not os.path.isdir(loss.root)
        report = describe_report(recover.recover(loss, verb, self._progress, into=into))
        if was_directory_gone and os.path.isdir(self._asked_directory):
            self.directory = self._asked_directory
            report.notes.append(f"Your shell is still in the deleted directory: cd {shlex.quote(self.directory)}")
        if was_root_gone and not into:
            report.notes.append("Other terminals that were in it must cd there again; restart its servers and editors.")
        return report

    def redo(self, *, dry_run: bool = False, strict: bool = False) -> Report:
        """Reverses the last undo."""
        with self._restoring(dry_run=dry_run) as ws:
            from git_ckpt.restore import elsewhere, undo

            if strict and not dry_run and ws.journal.turns_elsewhere():
                self.redo(dry_run=True, strict=True)
            whole_turn = elsewhere.WholeTurn(ws.journal, partial(undo.redo, ws))
            report = _carry_out(ws, whole_turn.aim, dry_run=dry_run, strict=strict)

        def redo_part(other: RestoringMethods, prompt: int) -> Report:
            if prompt not in other.redo(dry_run=True).taken_back:
                raise CkptError("something else has been undone there since")
            return other.redo(dry_run=dry_run, strict=strict)

        return self._in_other_worktrees(report, whole_turn.parts, redo_part, strict=strict)

    def revert(
        self,
        entry: int | str,
        paths: Sequence[Path] = (),
        *,
        hunks: Sequence[str] | None = None,
        edited: Mapping[str, str] | None = None,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Report:
        """Takes back one entry, or a prompt's whole turn, and keeps later work. With `paths`, only in those.

        With `hunks`, only the hunks that have those ids in `list_hunks`. `edited` adds hunks by id, each with a text
        to take back in place of its own, as `e` in `git restore -p` makes one.
        """
        ids = [hunks] if isinstance(hunks, str) else hunks or ()
        if (hunks is not None or edited is not None) and not (ids or edited):
            raise UsageError("no hunk was chosen, so there is nothing to revert")
        with self._restoring(dry_run=dry_run) as ws:
            from git_ckpt.restore import revisions, undo

            named, pathspec = revisions.entry_named(ws.journal, str(entry)), self._pathspec(ws, paths)
            aim: Aim = partial(undo.revert, ws, entry=named, pathspec=pathspec)
            if ids or edited:
                from git_ckpt.restore.hunks import revert

                aim = partial(revert, ws, entry=named, pathspec=pathspec, ids=ids, edited=edited or {})
            report = _carry_out(ws, aim, dry_run=dry_run, strict=strict)
        return _with_losses_back(ws, report)

    @contextmanager
    def _restoring(self, *, dry_run: bool = False) -> Iterator[Core]:
        """Import the restore's code inside the `with`, so that it loads while the workspace is scanned."""
        with (
            self._open(lenient=True, follow_hooks=True, mention_interrupted=False) as ws,
            ws.worktree.scanning_ahead(self._early_scan, dry_run=dry_run),
        ):
            yield ws


def _carry_out(
    ws: Core,
    aim: "Aim",
    *,
    dry_run: bool,
    strict: bool,
    state: bool = False,
    resuming: bool = False,
    named: Sequence[bytes] = (),
) -> Report:
    """An agent's settings keep our hooks, unless their path is `named`."""
    from git_ckpt.agents.keeping import sparing_hooks
    from git_ckpt.resources.restoring import States
    from git_ckpt.restore import protocol
    from git_ckpt.restore.outside import OutsideRestore

    def spared(current: "State") -> "Goal":
        return aim(current) if resuming else sparing_hooks(ws, current, aim(current), named)

    with OutsideRestore(ws) as outside:
        companions = (outside, States(ws, put_back=state))
        report = protocol.restore(ws, spared, dry_run=dry_run, strict=strict, resuming=resuming, companions=companions)
    return describe_report(report._replace(notes=[*report.notes, *_notes_on_lost_projects(report.gaps)]))


def _notes_on_lost_projects(gaps: Sequence["core.Gap"]) -> Iterator[str]:
    """For another project that was deleted from this one. Only its own spare has all of it."""
    for gap in gaps:
        if gap.kind == "outside" and gap.path and gap.path.endswith(b"/.git"):
            from git_ckpt.recovery import finding

            if loss := finding.at(os.fsdecode(gap.path), None):
                yield f"That project has a spare: 'git ckpt recover {shlex.quote(loss.root)}' brings all of it back."


@explaining_errors()
def _with_losses_back(ws: Core, report: Report) -> Report:
    """Brings back the worktrees and reflogs in a restore's plan. Call it without the lock, which a worktree needs."""
    from git_ckpt.recovery import parts

    for gap in () if report.dry_run else parts.finish_returning(ws):
        _add_gap(report, gap)
    return report


def _add_gap(report: Report, gap: "core.Gap") -> None:
    report.gaps.append(
        RestoreGap(kind=gap.kind, path=None, reason=gap.reason, entries=[], cause=gap.reason, unsure=False)
    )
    report.verdict = "partial"


def _restore_with_conversation(
    ws: Core, target: "Target", files: "Aim | None", *, dry_run: bool, strict: bool, state: bool
) -> Report:
    """Restores the files, unless `files` is None, and then forks the conversation."""
    from git_ckpt.agents import notices, rewind
    from git_ckpt.restore.goals import Goal
    from git_ckpt.restore.report import Gap as CoreGap
    from git_ckpt.restore.verdict import standing_effects

    point = rewind.locate(ws, target)  # first, so that nothing changes if there is no conversation
    not_restored: set[bytes] = set()

    def aim(current: "State") -> Goal:
        nonlocal not_restored
        if files:
            goal = files(current)
        else:
            goal = Goal("restore", target.label, current, target.state, target.time, None, only_own_effects=True)
        not_restored = {path for path, _, _ in ws.store.manifests.changes(target.state.manifest, goal.state.manifest)}
        if point.content is None:
            return goal._replace(gaps=[*goal.gaps, CoreGap("conversation", None, _NO_TRANSCRIPT)])
        return goal

    report = _carry_out(ws, aim, dry_run=dry_run, strict=strict, state=state)
    news = notices.of_rewind(
        ws.journal, not_restored, standing_effects(ws.store, ws.journal, target.moment(ws.journal))
    )
    try:
        rewound = rewind.fork(ws, point, news=news, dry_run=dry_run)
    except OSError as error:
        hint = "the files were restored; try again with --only-conversation, or go back with 'git ckpt undo'"
        raise CkptError(f"cannot fork the conversation: {error}", *([hint] if files else [])) from None
    report.conversation = describe_conversation(point, rewound)
    return report


def describe_conversation(point: "Point", rewound: "Rewound") -> Conversation:
    return Conversation(**rewound._asdict(), is_stored=point.content is not None)


def describe_report(report: "core.Report") -> Report:
    from git_ckpt.journal.redact import redact

    sources = cache(report.sources)  # thousands of paths can share an origin
    mentioned = [*report.entries.values(), *report.taken_back]
    return Report(
        verdict="exact" if report.is_exact else "partial",
        action=report.verb,
        checkpoint=report.subject,
        taken_back=[entry.id for entry in report.taken_back],
        dry_run=report.entry is None,
        id=report.entry,
        safety=f"{report.entry}^" if report.entry else None,
        coverage=report.coverage,
        mix=report.is_mix,
        head=_describe_heads(report.head_then, report.head_was, report.head_now),
        index=report.index_restored,
        changes=[
            RestoredPath(
                path=as_text(change.path),
                action=change.action,
                sources=list(sources(change.origin)),
                entries=list(change.origin.entries),
                unsure=change.origin.is_unsure,
            )
            for change in report.changes
        ],
        refs=list(map(_describe_ref, report.refs)),
        git_files=list(map(_describe_ref, report.git_files)),
        kept=[as_text(path) for path in report.kept],
        unsure=[as_text(path) for path in report.unsure],
        observed=report.observed or "none",
        ran_commands=report.observed is not None,
        running=[Process(entry=each.entry, pid=each.pid, command=redact(each.command, ())) for each in report.running],
        notes=list(report.notes),
        passed_over=report.is_passed_over,
        changes_anything=report.changes_anything,
        states=[ComparedState(**each._asdict()) for each in report.states],
        gaps=[_describe_gap(report, gap) for gap in report.gaps],
        effects=[describe_effect(effect, report.entries[effect.entry]) for effect in report.effects],
        time=report.time,
        entries={entry.id: summarize_entry(entry) for entry in mentioned},
    )


def _describe_ref(change: "core.Changed") -> RestoredRef:
    entries, is_unsure = change.origin
    return RestoredRef(name=as_text(change.path), action=change.action, entries=list(entries), unsure=is_unsure)


def _describe_heads(then: "Head", was: "Head", now: "Head") -> Heads:
    return Heads(
        then=then.commit,
        now=now.commit,
        was=was.commit,
        branch_then=then.branch and then.branch.removeprefix("refs/heads/"),
        branch_now=now.branch and now.branch.removeprefix("refs/heads/"),
        is_moved=now != was,
        is_as_then=now == then,
        then_in_words=then.describe(),
        now_in_words=now.describe(),
        was_in_words=was.describe(),
    )


def _describe_gap(report: "core.Report", gap: "core.Gap") -> RestoreGap:
    commands = [f"#{id} {report.entries[id].command}" for id in gap.origin.entries if report.entries[id].command]
    return RestoreGap(
        kind=gap.kind,
        path=as_text(gap.path) if gap.path else None,
        reason=f"{gap.reason}; changed by {', '.join(commands[-3:])}" if commands else gap.reason,
        entries=list(gap.origin.entries),
        cause=gap.reason,
        unsure=gap.origin.is_unsure,
    )
