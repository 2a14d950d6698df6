"""`init`."""

import os
import shlex
from argparse import ArgumentParser, Namespace

from git_ckpt.cli.console import DONE, Console
from git_ckpt.errors import UsageError
from git_ckpt.platform import installation


def configure(parser: ArgumentParser, command: str) -> None:
    parser.epilog = " ".join(f"In {file}: {line}." for line, file in installation.RC_LINES.values())
    parser.add_argument("shell", nargs="?", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")
    parser.add_argument("--client", action="store_true", help="print the hook client's command, a word to a line")


def _fish_quote(word: str) -> str:
    return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(args: Namespace, console: Console) -> int:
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
