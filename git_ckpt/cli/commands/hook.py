"""`hook`."""

import os
from argparse import ArgumentParser, Namespace

from git_ckpt.agents.adapters import AGENTS, NEUTRAL, adapter_for
from git_ckpt.cli.console import Console
from git_ckpt.platform.installation import client_words


def configure(parser: ArgumentParser, command: str) -> None:
    parser.epilog = "What 'git ckpt install' registers does the same without starting Python."
    parser.add_argument("agent", metavar="AGENT", help=f"{', '.join(AGENTS)}, or {NEUTRAL} for any other harness")
    parser.add_argument("event", nargs="?", default="", metavar="EVENT", help="if the payload does not name it")


def run(args: Namespace, console: Console) -> int:
    # Not argparse's `choices`: to an agent, the status of a usage error means "block the call".
    words = [*client_words(), "agent", adapter_for(args.agent).name, args.event]
    os.execv(words[0], words)
