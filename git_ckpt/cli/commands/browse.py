"""`browse`, which is also what `restore` does on a terminal when it is given nothing."""

import gc
import os
import shlex
from argparse import Namespace
from collections.abc import Sequence

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.main import main
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import CkptError, UsageError


def configure(parser: Parser, command: str) -> None:
    parser.epilog = "Press ? there for the keys."


def has_terminal() -> bool:
    """Textual reads standard input and draws on standard error."""
    return all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM", "dumb") != "dumb"


def run(args: Namespace, console: Console) -> int:
    if args.json or not has_terminal():
        raise UsageError("browse needs a terminal", "'git ckpt log' prints the timeline, also as JSON")
    words = _choose(console)
    if not words:
        return DONE
    # Here the report stays on the screen, and the exit status is the action's.
    console.say(console.paint(f"$ git ckpt {escape(shlex.join(words))}", "dim"))
    return main(words)


def _choose(console: Console) -> Sequence[str] | None:
    with context.open_workspace(console) as workspace:
        if not workspace.log(max_count=1):
            raise CkptError("the journal is empty", context.WHAT_ADDS_ENTRIES)
        gc.set_threshold(10_000)  # unlike the other commands, this one lives long and makes cycles
        from git_ckpt.cli.browse.app import Browser

        browser = Browser(workspace, in_colour=console.uses_colour())
        words = browser.run()
    if browser.failure:
        raise browser.failure
    return words
