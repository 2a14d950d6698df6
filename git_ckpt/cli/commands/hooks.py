"""`init` and `hook`, which only lead to the native hook client.

One runs whenever a shell starts, and the other at each of a harness's tool calls. So neither loads the API.
"""

import os
import shlex
from argparse import Namespace
from typing import NoReturn

from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import UsageError
from git_ckpt.platform import installation


def configure(parser: Parser, command: str) -> None:
    if command == "init":
        parser.epilog = " ".join(f"In {file}: {line}." for line, file in installation.RC_LINES.values())
        parser.add_argument(
            "shell", nargs="?", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish"
        )
        parser.add_argument("--client", action="store_true", help="print the hook client's command, a word to a line")
    else:
        from git_ckpt.agents.adapters import AGENTS, NEUTRAL

        parser.epilog = "What 'git ckpt install' registers does the same without starting Python."
        # No `choices` here: to an agent, the exit status of a usage error means "block the call".
        whose = f"{', '.join(AGENTS)}, {NEUTRAL} for any other harness, or editor"
        parser.add_argument("agent", metavar="AGENT", help=whose)
        parser.add_argument("event", nargs="?", default="", metavar="EVENT", help="if the payload does not name it")


def run(args: Namespace, console: Console) -> int:
    return _init(args, console) if args.command == "init" else _hook(args)


def _init(args: Namespace, console: Console) -> int:
    words = installation.client_words()
    if args.client:
        script = "".join(f"{word}\n" for word in words)
    elif args.shell:
        quote = _fish_quote if args.shell == "fish" else shlex.quote
        script = installation.glue(f"ckpt.{args.shell}").replace("@CLIENT@", " ".join(map(quote, words)))
    else:
        raise UsageError("which shell?", "usage: git ckpt init bash|zsh|fish")
    if args.json:
        console.json({"client": words, "script": script})
    else:
        console.write(os.fsencode(script))
    return DONE


def _fish_quote(word: str) -> str:
    return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _hook(args: Namespace) -> NoReturn:
    from git_ckpt.agents.adapters import adapter_for

    command = ["editor"] if args.agent == "editor" else ["agent", adapter_for(args.agent).name, args.event]
    words = [*installation.client_words(), *command]
    os.execv(words[0], words)
