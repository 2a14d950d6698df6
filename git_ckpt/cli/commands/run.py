"""`run`."""

from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import nullcontext
from typing import TYPE_CHECKING

from git_ckpt.capture import recording
from git_ckpt.capture.publish import publish
from git_ckpt.cli import child, context, documents, gating, states
from git_ckpt.cli.console import Console
from git_ckpt.cli.here import current_directory
from git_ckpt.errors import UsageError, explain
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.journal.redact import redact_words
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.sandbox.confine import Sandbox


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] -- CMD..."
    parser.add_argument("--isolated", action="store_true", help="in a throwaway copy; only a success comes over")
    parser.add_argument("--confine", action="store_true", help="no writing outside the workspace, and no network")
    parser.add_argument(
        "words", nargs=REMAINDER, metavar="CMD", help="the program and its arguments; no shell is involved"
    )


def _sandbox(ws: Workspace) -> "Sandbox":
    from git_ckpt.sandbox.confine import Sandbox

    return Sandbox(ws)


def run(args: Namespace, console: Console) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        raise UsageError("no command to run", "usage: git ckpt run -- CMD...")
    with context.workspace(console) as ws, _sandbox(ws) if args.confine else nullcontext() as sandbox:
        command = redact_words(words, ws.config["journal.redact"])
        directory = recording.directory_in(ws.repo, current_directory())
        entry = CommandEntry(command=command, directory=directory)
        if args.isolated:
            from git_ckpt.cli import isolation

            return isolation.run(ws, console, entry, words, sandbox)
        entry = gating.open_entry(ws, gating.decide(ws, console, words, entry, is_confined=args.confine), entry)
        states.warn(ws, console, entry.states)
        if sandbox:
            entry, words = sandbox.enclose(ws, entry, words, current_directory())
        status = child.run(console, words, before_exec=sandbox.before_exec if sandbox else None)
        ws.is_lenient = True  # the command may have broken the settings, and must still be undoable
        try:
            entry = recording.end(ws, entry, status)
            publish(ws.repo, ws.store, ws.journal)
        except Exception as error:  # the command has run, and its status is what a caller needs
            if (explained := explain(error)) is None:
                raise
            console.warn(f"no checkpoint was taken after the command: {explained.message}", *explained.hints)
        if args.json:
            console.json(documents.of_entry(ws, entry))
        context.tidy_up(ws, console)
    return status
