"""`fork`."""

import os
import shlex
from argparse import BooleanOptionalAction, Namespace

from git_ckpt import api
from git_ckpt.cli import child, context
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.report import conversation_lines, gap_lines, show_gaps
from git_ckpt.cli.words import count, summary


def configure(parser: Parser, command: str) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time")
    parser.add_argument("directory", nargs="?", metavar="DIR", help="new or empty; by default, beside the workspace")
    parser.add_argument("-b", "--branch", metavar="BRANCH", help="the new branch; by default, named after DIR")
    parser.add_argument("--onto", metavar="BRANCH", help="begin at this branch, and replay the uncommitted work on it")
    parser.add_argument("--base", metavar="COMMIT", help="with --onto: replay all the work since this commit")
    parser.add_argument(
        "--conversation", action="store_true", help="also fork the agent's conversation, to go on there"
    )
    parser.add_argument(
        "--setup", action=BooleanOptionalAction, help="run fork.setup; by default, only if something is missing"
    )


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace, child.unwinding_on_signals():
        fork = workspace.fork(
            args.checkpoint,
            args.directory,
            branch=args.branch,
            onto=args.onto,
            base=args.base,
            conversation=args.conversation,
            setup=args.setup,
        )
    if args.json:
        console.json(fork)
    place = f"{escape(fork.path)}, on branch {escape(fork.branch)}"
    console.say(f"Forked {escape(fork.checkpoint)} into {place}: {summary(fork.contents)}")
    rebuilt = [api.Gap(kind=gap.kind, path=gap.path, reason="by fork.setup") for gap in fork.rebuilt]
    console.say(*gap_lines(console, "Made afresh:", rebuilt))
    show_gaps(console, "Missing:", fork.gaps)
    if fork.conversation:
        console.say(*conversation_lines(fork.conversation))
    if fork.environments and os.environ.get("VIRTUAL_ENV"):
        activate = shlex.quote(f"{fork.path}/{fork.environments[0]}/bin/activate")
        console.hint(f"your shell has another virtual environment active; for the fork's own: . {activate}")
    if fork.commits_left_behind and args.base is None:
        commits = count(fork.commits_left_behind, "commit")
        console.warn(
            f"only uncommitted work was replayed: '{args.onto}' lacks {commits} that it was built on",
            "--base COMMIT replays everything since that commit",
        )
    if fork.needs_setup and fork.setup is None and args.setup is None:
        console.hint(
            "--setup runs fork.setup on a fetched checkpoint" if fork.has_setup else "'fork.setup' can make such paths"
        )
    return PARTIAL if fork.gaps else DONE
