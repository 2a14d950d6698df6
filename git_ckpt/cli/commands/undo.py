"""`undo`, `redo` and `revert`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from git_ckpt.cli import context
from git_ckpt.cli.console import Console


def configure(parser: ArgumentParser, command: str) -> None:
    if command == "revert":
        parser.add_argument("entry", metavar="ENTRY", help="its number in 'git ckpt log'")
    parser.add_argument("-n", "--dry-run", action="store_true", help="print the plan, and change nothing")
    parser.add_argument("--strict", action="store_true", help="refuse unless it would be exact")


def run(args: Namespace, console: Console) -> int:
    opened = context.workspace(console, lenient=True, mention_interrupted=False, follow_hooks=True)
    with opened as ws, ws.worktree.scanning_ahead():
        from git_ckpt.cli import report
        from git_ckpt.resources.restoring import States
        from git_ckpt.restore import protocol, revisions, undo

        if args.command == "revert":
            aim = partial(undo.revert, ws, entry=revisions.entry_named(ws.journal, args.entry))
        else:
            aim = partial(undo.undo if args.command == "undo" else undo.redo, ws)
        done = protocol.restore(ws, aim, dry_run=args.dry_run, strict=args.strict, companion=States(ws))
    return report.show(console, done)
