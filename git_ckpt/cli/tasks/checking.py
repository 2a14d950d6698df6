"""`task verify` and `complete`."""

import os
import shlex
import sys
from argparse import Namespace

from git_ckpt.capture import recording
from git_ckpt.cli import child, gating
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.tasks import handoff
from git_ckpt.cli.tasks.reading import report
from git_ckpt.cli.tasks.tail import Tail
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.gate import require_person
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.journal.redact import redact
from git_ckpt.tasks import acceptance, updates
from git_ckpt.tasks.model import COMPLETED, OPEN
from git_ckpt.tasks.storage import Revision
from git_ckpt.workspace import Workspace


def run(ws: Workspace, args: Namespace, console: Console) -> int:
    if args.manual is not None:
        if not args.manual.strip():
            raise UsageError("--manual needs the reason why no check can show that the task is done")
        revision = updates.complete_manually(ws, args.name, args.manual.strip(), args.outcome)
        return report(ws, console, revision, f"Task {escape(revision.name)} is {handoff.status(revision.task)}")
    if args.run is not None and not args.run.strip():
        raise UsageError("--run needs a command")

    base = updates.current(ws.repo, ws.store, args.name, must_be_open=args.completes)
    command = args.run or _own_check(ws, console, base, args.completes)
    words, shown = ["sh", "-c", command], redact(command, ws.config["journal.redact"])
    entry = gating.begin(ws, console, words, CommandEntry(command=shown, directory="."))
    signals: list[int] = []
    with Tail(console, updates.KEPT_BYTES) as tail:
        status = child.run(console, words, directory=ws.repo.root, output=tail.fd, signals=signals)
    with ws.store.locked():
        entry = recording.end(ws, entry, status or (128 + signals[0] if signals else 0))
        recorded = command if command == base.task.check else shown
        check = updates.of_entry(ws, base.name, entry, recorded, tail.kept, args.finding)
        revision = updates.add_check(
            ws.repo, ws.store, args.name, check, completes=args.completes, outcome=args.outcome
        )

    name, task = escape(revision.name), revision.task
    verdict = f"failed with exit {check.exit}" if check.exit else "passed"
    stands = "stays open" if task.status == OPEN else f"is {handoff.status(task)}"
    report(ws, console, revision, f"The check {verdict}. Task {name} {stands}.")
    if check.exit and (console.is_quiet or console.wants_json):
        console.complain(CkptError(f"the check {verdict}"))
    return FAILED if check.exit or (args.completes and task.status != COMPLETED) else DONE


def _own_check(ws: Workspace, console: Console, revision: Revision, completes: bool) -> str:
    command, label = revision.task.check, shlex.quote(revision.label)
    if not command:
        manual = ["--manual REASON completes it with none"] * completes
        raise CkptError(f"task '{revision.label}' has no check", "give one with --run CMD", *manual)
    if "check" not in acceptance.unaccepted(ws.store, revision.name, revision.task):
        return command
    if os.isatty(0) and os.isatty(2) and not console.wants_json:
        require_person(ws.journal, "task accept")
        console.write(f"This check was written on another machine:\n\n    {escape(command)}\n\nRun it? [y/N] ", 2)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            acceptance.accept(ws.store, revision.name, [("check", command)])
            return command
    raise CkptError(
        f"the check of task '{revision.label}' was written on another machine, and is not accepted: {command}",
        f"read it, then run 'git ckpt task accept {label}'",
    )
