"""`run --isolated`."""

import os
from collections.abc import Sequence

from git_ckpt.cli import child, documents, forking, gating
from git_ckpt.cli.console import FAILED, PARTIAL, Console, escape
from git_ckpt.cli.gaps import show_gaps
from git_ckpt.cli.words import count, fold
from git_ckpt.errors import CkptError, explain
from git_ckpt.forks import isolated
from git_ckpt.forks.isolated import Throwaway
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.restore.report import Report
from git_ckpt.sandbox.confine import Sandbox
from git_ckpt.workspace import Workspace


def run(ws: Workspace, console: Console, entry: CommandEntry, words: Sequence[str], sandbox: Sandbox | None) -> int:
    """Runs the command that `entry` describes in a throwaway fork. Our own lines go to standard error."""
    verdict = gating.decide(ws, console, words, entry, is_confined=bool(sandbox))
    for name in isolated.clear_abandoned(ws):
        console.warn(f"an earlier isolated run was killed; what it had done is saved as '{name}'")
    with child.unwinding_on_signals(), isolated.throwaway(ws) as copy:
        _prepare(ws, console, copy)
        directory = os.path.normpath(os.path.join(copy.fork.repo.root, entry.directory))
        os.makedirs(directory, exist_ok=True)  # it may be a skipped one
        entry, signals = gating.open_entry(copy.fork, verdict, entry), list[int]()
        copy.began(entry)
        variables = forking.environment(ws, copy.fork, directory)
        if sandbox:
            entry, words = sandbox.enclose(copy.fork, entry, words, directory)
        status = child.run(
            console,
            words,
            directory=directory,
            environment=variables,
            signals=signals,
            before_exec=sandbox.before_exec if sandbox else None,
        )
        status = status or (128 + signals[0] if signals else 0)
        copy.end(entry, status)
        entry, report, refusal = _conclude(copy, status)
        is_whole = report and all(gap.kind == "unportable" for gap in report.gaps)
        kept = None if is_whole else copy.keep(entry, f"failed with exit {status}" if status else "did not come over")

    if console.wants_json:
        outcome = {"applied": report is not None, "checkpoint": kept, "error": refusal and refusal.message}
        console.json(
            {**documents.of_entry(ws, entry), **outcome, "gaps": documents.of_gaps(report.gaps if report else ())}
        )
    if report:
        _tell_success(console, entry, report)
    elif refusal:
        console.complain(refusal)
    else:
        console.complain(CkptError(f"the command failed with exit {status}, so the workspace is untouched"))
    if kept and not console.wants_json:
        console.write(f"What it left is saved as {kept}: 'git ckpt diff {entry.id}^ {kept}' shows it.\n", 2)
    return status or (FAILED if report is None else PARTIAL if report.gaps else 0)


def _prepare(ws: Workspace, console: Console, copy: Throwaway) -> None:
    gaps = list(copy.gaps)
    if ws.config["fork.setup"] and forking.needs_setup(gaps):
        status, gaps = forking.set_up(ws, console, copy.fork, gaps)
        if status:
            raise CkptError(f"fork.setup failed with exit {status}, so the command did not run")
    show_gaps(console, "Missing in the throwaway copy:", gaps, aside=True)


def _conclude(copy: Throwaway, status: int) -> tuple[CommandEntry, Report | None, CkptError | None]:
    if status:
        return copy.note(), None, None
    try:
        report, entry = copy.bring_over()
    except Exception as error:
        if (refusal := explain(error)) is None:
            raise
        return copy.note(), None, refusal
    return entry, report, None


def _tell_success(console: Console, entry: CommandEntry, report: Report) -> None:
    if not (console.is_quiet or console.wants_json):
        changed = [change.path for change in report.changes]
        parts = [f"{count(len(changed), 'path')} ({', '.join(fold(changed, most=4))})"] * bool(changed)
        parts += ["the index"] * report.index_restored
        parts += [f"HEAD, now {escape(report.head_now.describe())}"] * (report.head_now != report.head_was)
        console.write(f"Brought over as entry {entry.id}: {', '.join(parts) or 'no change'}\n", 2)
    show_gaps(console, "Not brought over:", report.gaps, aside=True)
