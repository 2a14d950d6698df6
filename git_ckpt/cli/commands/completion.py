"""`completion`: the scripts for each shell, and the answers that they ask for."""

import os
from argparse import Action, ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Iterator, Sequence

from git_ckpt.cli.commands import COMMANDS
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.main import parser_for
from git_ckpt.errors import UsageError, explain
from git_ckpt.platform import installation
from git_ckpt.store.commits import TASKS

_RECENT_ENTRIES = 20
FILES = ":files"  # tells the script to complete file names itself

Candidate = tuple[str, str]  # a word, and what it is


def configure(parser: ArgumentParser, command: str) -> None:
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
    parser: ArgumentParser = parser_for(typed[0])
    wanted, position = None, 0  # an option that awaits its value; how many positional words have come
    for word in typed[1:]:
        if wanted:
            wanted = None
        elif option := parser._option_string_actions.get(word):
            wanted = option if option.nargs != 0 else None
        elif isinstance(action := _positional(parser, position), _SubParsersAction) and word in action.choices:
            parser, position = action.choices[word], 0
        elif not word.startswith("-"):
            position += 1

    if partial.startswith("-") and not wanted:
        options = parser._option_string_actions.items()
        yield from ((name, action.help or "") for name, action in options if name.startswith("--"))
    elif action := wanted or _positional(parser, position):
        yield from _values(action, typed[0])


def _positional(parser: ArgumentParser, position: int) -> Action | None:
    actions = [action for action in parser._actions if not action.option_strings]
    if position < len(actions):
        return actions[position]
    return actions[-1] if actions and actions[-1].nargs in ("*", "+", "...") else None


def _values(action: Action, command: str) -> Iterator[Candidate]:
    if action.choices:
        yield from ((str(choice), "") for choice in action.choices)
    elif action.metavar in ("PATH", "DIR", "CMD"):
        yield FILES, ""
    else:
        try:
            yield from _from_repository(str(action.metavar), command)
        except Exception as error:  # a key press is no time for an error message
            if explain(error) is None:
                raise


def _from_repository(metavar: str, command: str) -> Iterator[Candidate]:
    from git_ckpt.cli.here import current_directory
    from git_ckpt.cli.words import title
    from git_ckpt.git.repository import discover
    from git_ckpt.restore import fetched
    from git_ckpt.review import log
    from git_ckpt.workspace import Workspace

    repo = discover(current_directory())
    if metavar in ("REMOTE", "BRANCH"):
        listing = ("remote",) if metavar == "REMOTE" else ("for-each-ref", "--format=%(refname:short)", "refs/heads")
        yield from ((name, "") for name in repo.git.text(*listing).split())
    if not os.path.isdir(repo.store_dir):
        return
    with Workspace(repo, lenient=True) as ws:
        if metavar == "CKPT" or command == "push":
            yield from (
                (ref.removeprefix(ws.journal.saved_prefix), "saved")
                for ref in ws.store.refs.list(ws.journal.saved_prefix)
            )
        if metavar == "CKPT":
            yield from ((name, "fetched") for name in fetched.names(ws.store.refs))
            yield "latest", "the last save"
        if metavar in ("CKPT", "ENTRY"):
            yield from ((str(entry.id), title(entry)) for entry in log.entries(ws.journal, most=_RECENT_ENTRIES))
        elif command in ("task", "push") and metavar in ("NAME", "OLD", "NEW"):
            yield from ((ref.rpartition("/")[2], "task") for ref in ws.store.refs.list(TASKS))
