"""`approve`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from git_ckpt import gate
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import ago, title
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import GatedEntry
from git_ckpt.restore import revisions


def configure(parser: ArgumentParser, command: str) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("entry", metavar="ENTRY", nargs="?", help="the held command; by default the newest")
    choice.add_argument("--list", action="store_true", help="show the held commands, and approve none")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console, lenient=True, follow_hooks=True) as ws:
        waiting = gate.held(ws.journal)
        if args.list:
            if args.json:
                console.json([_document(entry) for entry in waiting])
            console.say(*_lines(console, waiting) or ["No command is waiting for approval."])
            return DONE
        gate.require_person(ws.journal, "approve")
        if not (args.entry or waiting):
            raise CkptError("no command is waiting for approval", "the gate keeps one that it denied for an hour")
        named = revisions.entry_named(ws.journal, args.entry) if args.entry else waiting[0]
        entry = gate.approve(ws.worktree, ws.store, ws.journal, named)
    if args.json:
        console.json(_document(entry))
    console.say("Approved, to run once within the hour:", *_lines(console, [entry]))
    console.hint("nothing has run yet: give the same command again, from the same directory")
    return DONE


def _document(entry: GatedEntry) -> dict[str, object]:
    return {"entry": entry.id, "command": entry.command, "reason": entry.gate_reason}


def _lines(console: Console, entries: Sequence[GatedEntry]) -> list[str]:
    return [
        f"{console.paint(f'#{entry.id}', 'yellow')} {title(entry)} ({ago(entry.began)})\n"
        f"    {escape(entry.gate_reason)}"
        for entry in entries
    ]
