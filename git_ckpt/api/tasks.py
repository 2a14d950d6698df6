"""`task`: handing work over. Each action is a method, so `git ckpt task save` is `task_save`.

Wherever a method takes a task's name, `REMOTE/NAME` means the version that was fetched from that remote.
"""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal

from git_ckpt.api.base import READERS_PATIENCE, Base, Path
from git_ckpt.api.children import Child
from git_ckpt.api.entries import title_of
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.paths import as_text
from git_ckpt.workspace import Workspace as Core

if TYPE_CHECKING:
    from git_ckpt.tasks import model, standing, storage

OnOutput = Callable[[bytes], None]  # is given a check's output as it comes, on another thread
Confirm = Callable[[str], bool]  # is given a check that was written on another machine; True accepts it


class Check(Result):
    """The last run of one command."""

    command: str
    exit: int
    output: str  # its end, with secrets masked
    finding: str
    time: float
    disturbed: bool  # something else changed files while it ran


class ComparedCheck(Check):
    """A check, and whether it still says anything about the workspace."""

    stale: bool
    outdated_by: list[str]  # the paths that have changed since
    checkpoint: str | None  # the commit of the state that it ran on, if that is here
    was_fetched: bool = field(metadata=NOT_IN_JSON)


class TaskRevision(Result):
    """A task as one update left it."""

    name: str
    remote: str | None
    ref: str
    commit: str
    status: str  # open, completed, closed or superseded
    goal: str | None
    next: str | None
    check: str | None
    outcome: str | None
    manual: str | None  # the reason, if it was completed with no check
    superseded_by: str | None
    by: str | None
    decisions: list[str]
    artifacts: list[str]
    event: str  # saved, checked, merged, or the status that the update set
    time: float
    checks: Sequence[Check]  # oldest first


class TaskChange(Result):
    """A path that has changed since a task was saved."""

    path: str
    action: str  # create, modify or delete
    sources: list[str]
    entries: list[int]
    unsure: bool
    artifact: bool
    in_artifacts: list[str] = field(metadata=NOT_IN_JSON)


class EntryTitle(Result):
    kind: str
    source: str
    title: str


class Task(TaskRevision):
    """A task, compared with the workspace as it is now."""

    checks: Sequence[ComparedCheck]
    checkpoint: str | None  # the commit of the state that it was saved at, if that is here
    changed: list[TaskChange]
    artifact_states: dict[str, str]  # unchanged, changed, missing or not covered
    unaccepted: list[str]  # the fields whose text was written on another machine
    diverged: list[str]  # the other versions that have updates which this one lacks
    entries: dict[int, EntryTitle] = field(metadata=NOT_IN_JSON)  # those that `changed` refers to
    built_on: str | None = field(default=None, metadata=NOT_IN_JSON)  # from `task_save`: the fetched version it updated
    also_open: Sequence[str] = field(default=(), metadata=NOT_IN_JSON)  # from `task_resume` with no name


class DroppedTask(Result):
    dropped: str
    commit: str


class TaskMethods(Base):
    def task_save(
        self,
        name: str,
        *,
        goal: str | None = None,
        next: str | None = None,
        check: str | None = None,
        decisions: Sequence[str] = (),
        artifacts: Sequence[Path] = (),
        remove_artifacts: Sequence[Path] = (),
        reopen: bool = False,
    ) -> Task:
        """Creates or updates a task, at a checkpoint of the workspace. Decisions and artifacts are added."""
        from git_ckpt.journal.redact import redact
        from git_ckpt.tasks import storage, updates

        if any(isinstance(each, str) for each in (decisions, artifacts, remove_artifacts)):
            raise UsageError("decisions and artifacts are given as lists")
        if "" in (*artifacts, *remove_artifacts):
            raise UsageError("an artifact is a path or a URL, and cannot be empty")
        with self._open() as ws:
            added = [updates.artifact_name(ws.repo, os.fspath(each), self.directory) for each in artifacts]
            removed = [updates.artifact_name(ws.repo, os.fspath(each), self.directory) for each in remove_artifacts]
            base = storage.lookup(ws.repo, ws.store, name)
            revision = updates.save(ws, name, updates.Edit(goal, next, check, decisions, added, removed), reopen=reopen)
            for artifact in added:
                if "://" not in artifact and not os.path.lexists(os.path.join(ws.repo.root, artifact)):
                    self._warn(f"the artifact '{artifact}' does not exist yet")
            texts = [text for text in (goal, next, check, *decisions) if text]
            if any(redact(text, ws.config["journal.redact"]) != text for text in texts):
                self._warn("the task may hold a secret: its text is stored as written, and 'git ckpt push' sends it")
            task = self._after_update(ws, revision)
        task.built_on = base.label if base and base.remote else None
        return task

    def task_resume(self, name: str | None = None) -> Task:
        """A task, with what has changed since it was saved. By default, the open one that was updated last."""
        from git_ckpt.tasks import model, storage

        with self._open() as ws:
            if name:
                return _compared(ws, [storage.find(ws.repo, ws.store, name)])[0]
            open_tasks = [each for each in self._all_tasks(ws) if each.task.status == model.OPEN]
            if not open_tasks:
                ways_on = "'git ckpt task save NAME' starts one; 'git ckpt task list' shows all"
                raise CkptError("no task is open", ways_on)
            # Our own come first, because a fetched task's time is whatever its sender says.
            open_tasks.sort(key=lambda each: each.remote is not None)
            task = _compared(ws, open_tasks[:1])[0]
        task.also_open = [each.label for each in open_tasks[1:]]
        return task

    def task_list(self, *, only_open: bool = False, compare: bool = True) -> Sequence[TaskRevision]:
        """Newest first. With `compare`, which takes a checkpoint, each is a `Task`."""
        from git_ckpt.tasks import model

        with self._open() as ws:
            revisions = [each for each in self._all_tasks(ws) if each.task.status == model.OPEN or not only_open]
            return _compared(ws, revisions) if compare else [_describe_revision(each) for each in revisions]

    def task_log(self, name: str | None = None, *, compare: bool = True) -> list[TaskRevision]:
        """Newest first: one task's whole history, or the checks and outcomes of all tasks.

        With `compare`, which takes a checkpoint, the newest revision of each task is a `Task`.
        """
        from git_ckpt.tasks import model, storage

        with self._open() as ws:
            tips = [storage.find(ws.repo, ws.store, name)] if name else self._all_tasks(ws)
            by_commit = {}  # versions of a task share history, which goes by the name of the newest
            for tip in reversed(tips):
                by_commit.update({each.commit: each for each in storage.history(ws.repo, ws.store.objects, tip)})
            listed = [each for each in by_commit.values() if name or each.task.event not in (model.SAVED, model.MERGED)]
            listed.sort(key=lambda each: each.task.time, reverse=True)
            listed_tips = [tip for tip in tips if tip in listed] if compare else []
            compared = {task.commit: task for task in _compared(ws, listed_tips)}
            return [compared.get(each.commit) or _describe_revision(each) for each in listed]

    def task_verify(
        self,
        name: str,
        *,
        run: str | None = None,
        finding: str | None = None,
        on_output: OnOutput | None = None,
        confirm: Confirm | None = None,
    ) -> Task:
        """Runs the shell command `run`, or else the task's check, and records it as the last of `checks`."""
        return self._run_check(name, run, finding, on_output, confirm, completes=False)

    def task_complete(
        self,
        name: str,
        *,
        run: str | None = None,
        manual: str | None = None,
        finding: str | None = None,
        outcome: str = "",
        on_output: OnOutput | None = None,
        confirm: Confirm | None = None,
    ) -> Task:
        """Like `task_verify`, and completes the task if the check passes. `manual` is a reason to run no check."""
        from git_ckpt.tasks import updates

        if manual is None:
            return self._run_check(name, run, finding, on_output, confirm, completes=True, outcome=outcome)
        if run is not None:
            raise UsageError("--manual runs no check, so it does not go with --run")
        if not manual.strip():
            raise UsageError("--manual needs the reason why no check can show that the task is done")
        with self._open() as ws:
            return self._after_update(ws, updates.complete_manually(ws, name, manual.strip(), outcome))

    def task_close(self, name: str, *, outcome: str = "") -> Task:
        """Retires a task that will not be done."""
        from git_ckpt.tasks import updates

        with self._open() as ws:
            return self._after_update(ws, updates.close(ws.repo, ws.store, name, outcome))

    def task_supersede(self, name: str, new: str, *, outcome: str = "") -> Task:
        """Retires a task in favour of the task `new`."""
        from git_ckpt.tasks import updates

        with self._open() as ws:
            return self._after_update(ws, updates.supersede(ws.repo, ws.store, name, new, outcome))

    def task_accept(self, name: str) -> TaskRevision:
        """Accepts a fetched task's text, so that its check may run. It is refused inside an agent's tool call."""
        from git_ckpt.gate import require_person
        from git_ckpt.tasks import acceptance, storage

        with self._open() as ws:
            require_person(ws, "task accept")
            revision = storage.find(ws.repo, ws.store, name)
            acceptance.accept(ws.store, revision.name, acceptance.instructions(revision.task))
            return _describe_revision(revision)

    def task_merge(self, name: str, *, prefer: Literal["ours", "theirs"] | None = None) -> Task:
        """Joins a fetched version of a task with this repository's. `prefer` settles a field that both changed."""
        from git_ckpt.tasks.merge import merge

        if prefer not in (None, "ours", "theirs"):
            raise UsageError(f"prefer is 'ours' or 'theirs', not '{prefer}'")
        with self._open() as ws:
            return self._after_update(ws, merge(ws.repo, ws.store, name, prefer))

    def task_drop(self, name: str) -> DroppedTask:
        """Deletes a task and its history, and lets its checkpoints expire."""
        from git_ckpt.tasks import updates

        with self._open() as ws:
            return DroppedTask(dropped=name, commit=updates.drop(ws.repo, ws.store, name))

    def _all_tasks(self, ws: Core) -> list["storage.Revision"]:
        from git_ckpt.tasks import storage

        revisions, problems = storage.all_tasks(ws.repo, ws.store)
        for problem in problems:
            self._warn(problem.message, *problem.hints)
        return revisions

    def _after_update(self, ws: Core, revision: "storage.Revision") -> Task:
        task = _compared(ws, [revision])[0]
        for version in task.diverged:
            way_on = f"'git ckpt task merge {shlex.quote(version)}' joins them"
            self._warn(f"'{version}' has updates that this task lacks", way_on)
        return task

    def _run_check(
        self,
        name: str,
        run: str | None,
        finding: str | None,
        on_output: OnOutput | None,
        confirm: Confirm | None,
        *,
        completes: bool,
        outcome: str = "",
    ) -> Task:
        from git_ckpt.api import gating
        from git_ckpt.capture import recording
        from git_ckpt.journal.redact import redact
        from git_ckpt.tasks import checks, updates

        if run is not None and not run.strip():
            raise UsageError("--run needs a command")
        with self._open() as ws:
            base = updates.base_for_update(ws.repo, ws.store, name, must_be_open=completes)
            command = run or _accepted_check(ws, base, confirm, completes=completes)
            words = ["sh", "-c", command]
            masked = redact(command, ws.config["journal.redact"])
            entry = gating.begin(ws, self._ask, words, CommandEntry(command=masked, directory="."))
            with checks.Output(on_output) as output:
                ended = self._run_child(Child(words, ws.repo.root, output=output.fd))
            # An interrupted check has not passed, even if it exits with 0.
            status = ended.status or (128 + ended.interrupted_by if ended.interrupted_by else 0)
            with ws.store.locked():
                entry = recording.end(ws, entry, status)
                recorded = command if command == base.task.check else masked  # the task holds its own check unmasked
                check = checks.record(ws, base.name, entry, recorded, output.tail, finding)
                revision = updates.add_check(ws.repo, ws.store, name, check, completes=completes, outcome=outcome)
            return self._after_update(ws, revision)


def _accepted_check(ws: Core, revision: "storage.Revision", confirm: Confirm | None, *, completes: bool) -> str:
    """The task's own check. One that came from another machine runs only after a person has accepted it."""
    from git_ckpt.gate import require_person
    from git_ckpt.tasks import acceptance

    command = revision.task.check
    if not command:
        manual = ["--manual REASON completes it with none"] if completes else []
        raise CkptError(f"task '{revision.label}' has no check", "give one with --run CMD", *manual)
    if "check" not in acceptance.unaccepted(ws.store, revision.name, revision.task):
        return command
    if confirm:
        require_person(ws, "task accept")
        if confirm(command):
            acceptance.accept(ws.store, revision.name, [("check", command)])
            return command
    raise CkptError(
        f"the check of task '{revision.label}' was written on another machine, and is not accepted: {command}",
        f"read it, then run 'git ckpt task accept {shlex.quote(revision.label)}'",
    )


def _compared(ws: Core, revisions: Sequence["storage.Revision"]) -> list[Task]:
    """Takes a checkpoint, and compares each task with it."""
    from git_ckpt.capture.checkpoint import take
    from git_ckpt.tasks import standing

    if not revisions:
        return []
    can_record = ws.store.try_lock(READERS_PATIENCE)
    with ws.store.locked() if can_record else ws.store.transaction(preview=True):
        current = ws.store.state(take(ws))
        return [_describe_standing(standing.compare(ws, revision, current)) for revision in revisions]


def _describe_check(check: "model.Check") -> Check:
    return Check(
        command=check.command,
        exit=check.exit,
        output=check.output,
        finding=check.finding,
        time=check.time,
        disturbed=check.disturbed,
    )


def _describe_revision(revision: "storage.Revision") -> TaskRevision:
    task = revision.task
    return TaskRevision(
        name=revision.label,
        remote=revision.remote,
        ref=revision.ref,
        commit=revision.commit,
        status=task.status,
        goal=task.goal or None,
        next=task.next or None,
        check=task.check or None,
        outcome=task.outcome or None,
        manual=task.manual or None,
        superseded_by=task.superseded_by or None,
        by=task.by or None,
        decisions=list(task.decisions),
        artifacts=list(task.artifacts),
        event=task.event,
        time=task.time,
        checks=[_describe_check(check) for check in task.checks],
    )


def _describe_standing(found: "standing.Standing") -> Task:
    from git_ckpt.tasks.standing import is_in_artifact

    checks = [
        ComparedCheck(
            **vars(_describe_check(each.check)),
            stale=each.is_stale,
            outdated_by=[as_text(path) for path in each.outdated_by],
            checkpoint=each.target.commit if each.target else None,
            was_fetched=bool(each.target and each.target.fetched),
        )
        for each in found.checks
    ]
    changed = []
    for path, action, origin in found.changed:
        in_artifacts = [artifact for artifact in found.artifacts if is_in_artifact(path, artifact)]
        changed.append(
            TaskChange(
                path=as_text(path),
                action=action,
                sources=list(dict.fromkeys(found.entries[id].source for id in origin.entries)),
                entries=list(origin.entries),
                unsure=origin.is_unsure,
                artifact=bool(in_artifacts),
                in_artifacts=in_artifacts,
            )
        )
    revision = _describe_revision(found.revision)
    revision.checks = checks
    return Task(
        **vars(revision),
        checkpoint=found.target.commit if found.target else None,
        changed=changed,
        artifact_states=dict(found.artifacts),
        unaccepted=list(found.unaccepted),
        diverged=list(found.diverged),
        entries={
            id: EntryTitle(kind=entry.kind, source=entry.source, title=title_of(entry))
            for id, entry in found.entries.items()
        },
    )
