"""Parses the command line, runs one command, and turns every failure into a message."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from git_ckpt import __version__
from git_ckpt.cli import ahead, manual
from git_ckpt.cli.commands import COMMANDS, GROUPS
from git_ckpt.cli.console import FAILED, USAGE, Console
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import CkptError, UsageError, did_you_mean, explain
from git_ckpt.platform import processes

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def overview() -> str:
    lines = ["usage: git ckpt <command> [<options>]"]
    for title, group in GROUPS.items():
        lines += ["", title, *(f"   {name:<11} {summary}" for name, _, summary in group)]
    return "\n".join([*lines, "", "'git ckpt <command> -h' explains a command, and 'git help ckpt' is the manual."])


def parser_for(command: str) -> Parser:
    module, summary = COMMANDS[command]
    parser = Parser(
        prog=f"git ckpt {command}",
        description=summary[0].upper() + summary[1:] + ".",
        allow_abbrev=False,
        add_help=False,
        # A set width spares argparse from importing shutil to ask the terminal.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
    )
    parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only what is wrong or left undone")
    # A command that takes something after "--" sets `takes_rest`, and finds it in `rest`.
    parser.set_defaults(command=command, takes_rest=False)
    import_module(f"git_ckpt.cli.commands.{module}").configure(parser, command)
    return parser


def _dispatch(words: Sequence[str], console: Console) -> int:
    command, *arguments = words or ["--help"]
    if command == "help" and arguments:
        command, arguments = arguments[0], ["-h"]
    if command in ("-h", "--help", "help"):
        console.write(overview() + "\n")
        return 0 if words else USAGE
    if command in ("--version", "version"):
        console.write(f"git ckpt {__version__}\n")
        return 0
    if command not in COMMANDS:
        guesses = did_you_mean(command, COMMANDS)
        raise UsageError(f"'{command}' is not a git ckpt command", *guesses, "'git ckpt -h' lists them")

    parser, rest = parser_for(command), []
    if parser.get_default("takes_rest") and "--" in arguments:
        split = arguments.index("--")
        arguments, rest = arguments[:split], arguments[split + 1 :]
    console.wants_json = "--json" in arguments
    args, unplaced = parser.parse_known_args(arguments)
    if unplaced:
        try:  # as in `diff a --stat b`, where argparse has given up on positionals at the option
            args = parser.parse_intermixed_args(arguments)
        except TypeError:  # which a parser with subcommands cannot do
            args = parser.parse_args(arguments)
    args.rest, console.wants_json, console.is_quiet = rest, args.json, args.quiet
    return int(import_module(f"git_ckpt.cli.commands.{COMMANDS[command][0]}").run(args, console))


def main(words: Sequence[str]) -> int:
    console = Console()
    try:
        try:
            return _dispatch(words, console)
        finally:
            console.finish()
    except BrokenPipeError:
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        console.fail(CkptError("interrupted"))
        return _INTERRUPTED
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        console.fail(explained)
        return USAGE if isinstance(error, UsageError) else FAILED


def run() -> NoReturn:
    import gc

    # A first save makes millions of small objects and no cycles. Looking for some would take a fifth of its time.
    gc.set_threshold(2_000_000)
    processes.keep_exit_statuses()
    if sys.argv[1:2] in ([name] for name, _, _ in GROUPS["Everyday"]):
        ahead.start(sys.argv[1])
    manual.link_pages(sys.argv[0])
    status = main(sys.argv[1:])
    os._exit(status)  # everything is written, and the interpreter's teardown would only cost time
