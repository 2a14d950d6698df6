"""`run`: one command, with a checkpoint before and after it."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Core, explaining_errors
from git_ckpt.api.children import Child
from git_ckpt.api.entries import Entry, Gap, describe_entry, describe_gaps
from git_ckpt.api.forks import ForkMethods
from git_ckpt.api.restoring import Report, describe_report
from git_ckpt.api.results import NOT_IN_JSON
from git_ckpt.api.saving import state_problems
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.journal.entries import REWRITES_HISTORY, CommandEntry
from git_ckpt.platform import files

if TYPE_CHECKING:
    from git_ckpt.forks.isolated import Throwaway
    from git_ckpt.sandbox.confine import Sandbox

OnMissing = Callable[[list[Gap]], None]


class Ran(Entry):
    """The entry of a command that has run."""

    status: int = field(metadata=NOT_IN_JSON)  # the same as `exit`, but known even if the entry could not be closed


class RanIsolated(Ran):
    applied: bool  # its changes came over to the workspace
    checkpoint: str | None  # the name under which the changes that did not come over are saved
    error: str | None  # why a successful command's changes did not come over
    gaps: list[Gap]
    report: Report | None = field(metadata=NOT_IN_JSON)  # of bringing them over
    hints: list[str] = field(metadata=NOT_IN_JSON)  # for `error`


class RunningMethods(ForkMethods):
    def run(
        self,
        command: Sequence[str],
        *,
        isolated: bool = False,
        confine: bool = False,
        observe: bool | None = None,
        on_missing: OnMissing | None = None,
    ) -> Ran:
        """Runs a program with its arguments in this directory. A failing command is no error: see `status`.

        With `isolated` it runs in a throwaway copy, and the result is a `RanIsolated`. `on_missing` is then told
        what the copy lacks, before the command starts. With `observe` it runs under the observer; by default,
        the setting `observe.run` decides.
        """
        from git_ckpt.capture import recording
        from git_ckpt.journal.redact import redact_words

        if isinstance(command, str):
            raise UsageError("a command is a list of words", "for a shell line, use ['sh', '-c', LINE]")
        if not command:
            raise UsageError("no command to run", "usage: git ckpt run -- CMD...")
        with self._open() as ws, _sandbox(ws) if confine else nullcontext() as sandbox:
            entry = CommandEntry(
                command=redact_words(command, ws.config["journal.redact"]),
                directory=recording.directory_in(ws.repo, self.directory),
            )
            if observe is None:
                observe = ws.config["observe.run"] and not confine
            if isolated:
                return self._run_isolated(ws, entry, command, sandbox, on_missing, observe=observe)
            return self._run_here(ws, entry, command, sandbox, observe=observe)

    def _observed(
        self, ws: Core, entry: CommandEntry, words: Sequence[str], directory: str, sandbox: "Sandbox | None"
    ) -> tuple[CommandEntry, Sequence[str]]:
        from git_ckpt.capture import beyond

        entry, words = beyond.observe_command(ws, entry, words, directory, is_confined=bool(sandbox))
        for reason in entry.blind_spots:
            self._warn(f"the command is not observed: {reason}")
        return entry, words

    def _run_here(
        self, ws: Core, entry: CommandEntry, words: Sequence[str], sandbox: "Sandbox | None", *, observe: bool
    ) -> Ran:
        from git_ckpt import gate
        from git_ckpt.api import gating
        from git_ckpt.capture import recording
        from git_ckpt.capture.publish import publish

        verdict = gating.decide(ws, self._ask, words, entry, is_confined=bool(sandbox))
        entry = gating.open_entry(ws, verdict, entry)
        for problem in state_problems(ws, entry.states):
            self._warn(problem)
        if observe:
            entry, words = self._observed(ws, entry, words, self.directory, sandbox)
        if sandbox:
            entry, words = sandbox.enclose(ws, entry, words, self.directory)
        # If our own directory is gone, `self.directory` is its parent, where the command must not run.
        directory = None if _is_current(self.directory) else self.directory
        spare, unfinished = ws.spare.current(), describe_entry(ws.store, ws.journal, entry)
        child = Child(words, directory, _variables(ws), sandbox.before_exec if sandbox else None)
        status = self._run_child(child).status

        if spare and spare.note_if_gone():
            root = shlex.quote(ws.repo.root)
            self._warn(
                "no checkpoint was taken after the command: it deleted or replaced the repository, which has a spare",
                f"'git ckpt recover {root}' brings it back",
            )
            return Ran(**vars(unfinished), status=status)
        ws.is_lenient = True  # the command may have broken the settings, and must still be undoable
        try:
            with explaining_errors():
                entry = recording.end(ws, entry, status)
                publish(ws.repo, ws.store, ws.journal)
        except CkptError as error:  # the command has run, and its status is what the caller needs
            self._warn(f"no checkpoint was taken after the command: {error.message}", *error.hints)
        if any(finding.rule == REWRITES_HISTORY for finding in verdict.effects):
            self._hint(gate.STILL_HELD)
        ran = Ran(**vars(describe_entry(ws.store, ws.journal, entry)), status=status)
        self._collect_garbage_if_due(ws)
        return ran

    def _run_isolated(
        self,
        ws: Core,
        entry: CommandEntry,
        words: Sequence[str],
        sandbox: "Sandbox | None",
        on_missing: OnMissing | None,
        *,
        observe: bool,
    ) -> RanIsolated:
        from git_ckpt.api import gating
        from git_ckpt.forks import isolated, setup

        verdict = gating.decide(ws, self._ask, words, entry, is_confined=bool(sandbox))
        self._clear_abandoned_forks(ws)
        with isolated.throwaway(ws) as copy:
            missing = self._complete_copy(ws, copy)
            if missing and on_missing:
                on_missing(missing)
            directory = os.path.normpath(os.path.join(copy.fork.repo.root, entry.directory))
            os.makedirs(directory, exist_ok=True)  # it may be a skipped one
            entry = gating.open_entry(copy.fork, verdict, entry)
            for problem in state_problems(ws, entry.states):
                self._warn(problem)
            copy.began(entry)
            variables, words = setup.environment(ws, copy.fork, directory), setup.command(ws, copy.fork, words)
            if observe:
                entry, words = self._observed(copy.fork, entry, words, directory, sandbox)
            if sandbox:
                entry, words = sandbox.enclose(copy.fork, entry, words, directory)
            ended = self._run_child(Child(words, directory, variables, sandbox.before_exec if sandbox else None))
            # A command that was interrupted has not succeeded, even if it exits with 0.
            status = ended.status or (128 + ended.interrupted_by if ended.interrupted_by else 0)
            copy.end(entry, status)
            return _conclude(ws, copy, status)

    def _complete_copy(self, ws: Core, copy: "Throwaway") -> list[Gap]:
        """Runs `fork.setup` if the copy lacks something that it could make. Returns what is still missing."""
        from git_ckpt.forks import setup

        gaps = list(copy.gaps)
        if ws.config["fork.setup"] and setup.needs_setup(gaps):
            status, gaps = self._set_up_fork(ws, copy.fork, gaps)
            if status:
                raise CkptError(f"fork.setup failed with exit {status}, so the command did not run")
        return describe_gaps(gaps)


def _variables(ws: Core) -> dict[str, str] | None:
    """A shell that has gone into a fork may still have the original's virtual environment active."""
    if not (ws.repo.is_linked and "VIRTUAL_ENV" in os.environ):
        return None
    from git_ckpt.forks import setup

    return setup.with_own_environment(ws)


def _sandbox(ws: Core) -> "Sandbox":
    from git_ckpt.sandbox.confine import Sandbox

    return Sandbox(ws)


def _is_current(directory: str) -> bool:
    try:
        return directory == os.path.realpath(files.current_directory())
    except CkptError:
        return False


def _conclude(ws: Core, copy: "Throwaway", status: int) -> RanIsolated:
    """Brings a successful command's changes over, and saves whatever does not come over."""
    report, refusal = None, None
    if status:
        entry = copy.note()
    else:
        try:
            with explaining_errors():
                report, entry = copy.bring_over()
        except CkptError as error:
            entry, refusal = copy.note(), error
    is_whole = report is not None and all(gap.kind == "unportable" for gap in report.gaps)
    kept = None if is_whole else copy.keep(entry, f"failed with exit {status}" if status else "did not come over")
    return RanIsolated(
        **vars(describe_entry(ws.store, ws.journal, entry)),
        status=status,
        applied=report is not None,
        checkpoint=kept,
        error=refusal.message if refusal else None,
        gaps=describe_gaps(report.gaps) if report else [],
        report=describe_report(report) if report else None,
        hints=list(refusal.hints) if refusal else [],
    )
