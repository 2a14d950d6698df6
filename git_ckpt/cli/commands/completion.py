"""`completion`: the scripts for each shell, and the answers that they ask for."""

import os
from argparse import Action, Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress

from git_ckpt import api
from git_ckpt.cli.commands import COMMANDS
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.main import parser_for
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.platform import installation

FILES = ":files"  # tells the script to complete file names itself

_NAMES: dict[str, Sequence[api.NameKind]] = {
    "REMOTE": ["remotes"],
    "BRANCH": ["branches"],
    "CKPT": ["checkpoints"],
    "ENTRY": ["entries"],
}

Candidate = tuple[str, str]  # a word, and what it is


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s SHELL\n       %(prog)s -- WORD..."
    parser.epilog = "With WORD..., it lists what the last of those words could be completed to."
    parser.set_defaults(takes_rest=True)
    parser.add_argument("shell", nargs="?", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


def run(args: Namespace, console: Console) -> int:
    if args.shell:
        script = installation.glue(f"completion.{args.shell}")
        console.json({"script": script}) if args.json else console.write(script)
        return DONE
    if not args.rest:
        raise UsageError("which shell?", "usage: git ckpt completion bash|zsh|fish")
    *typed, partial = args.rest
    found = [each for each in _candidates(typed, partial) if each[0].startswith(partial) or each[0] == FILES]
    if args.json:
        console.json([{"word": word, "description": what} for word, what in found])
    else:
        console.write(os.fsencode("".join(f"{word}\t{escape(what)}\n" for word, what in found)))
    return DONE


def _candidates(typed: Sequence[str], partial: str) -> Iterator[Candidate]:
    if not typed or typed == ["help"]:
        yield from ((name, summary) for name, (_, summary) in COMMANDS.items())
        return
    if typed[0] not in COMMANDS:
        return
    if "--" in typed:
        yield FILES, ""
        return
    parser = parser_for(typed[0])
    wanted, position = None, 0  # an option that awaits its value; how many positional words have come
    for word in typed[1:]:
        if wanted:
            wanted = None
        elif option := parser.options.get(word):
            wanted = option if option.nargs != 0 else None
        elif position == 0 and word in parser.subcommands:
            parser = parser.subcommands[word]
        elif not word.startswith("-"):
            position += 1

    if partial.startswith("-") and not wanted:
        options = parser.options.items()
        yield from ((name, action.help or "") for name, action in options if name.startswith("--"))
    elif action := wanted or _positional(parser, position):
        yield from _values(action, typed[0])


def _positional(parser: Parser, position: int) -> Action | None:
    actions = [action for action in parser.arguments if not action.option_strings]
    if position < len(actions):
        return actions[position]
    return actions[-1] if actions and actions[-1].nargs in ("*", "+", "...") else None


def _values(action: Action, command: str) -> Iterator[Candidate]:
    if action.choices:
        yield from ((str(choice), "") for choice in action.choices)
    elif action.metavar in ("PATH", "DIR", "CMD"):
        yield FILES, ""
    else:
        with suppress(CkptError), api.open() as workspace:  # a key press is no time for an error message
            for kind in _kinds_of_name(str(action.metavar), command):
                yield from workspace.names(kind)


def _kinds_of_name(metavar: str, command: str) -> Sequence[api.NameKind]:
    if command == "push" and metavar == "NAME":
        return "saved", "tasks"
    if command == "task" and metavar in ("NAME", "OLD", "NEW"):
        return ("tasks",)
    return _NAMES.get(metavar, ())
