"""`mcp`."""

from argparse import Namespace
from contextlib import suppress

from git_ckpt import api
from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.parser import Parser


def configure(parser: Parser, command: str) -> None:
    parser.epilog = "It speaks MCP on standard input and output. 'git ckpt install AGENT --mcp' registers it."


def run(args: Namespace, console: Console) -> int:
    from git_ckpt.mcp import server

    with api.open() as workspace:
        directory = workspace.directory
        with suppress(api.CkptError):  # each tool will say so; an agent only says that its server failed
            directory = workspace.root
    server.serve(directory)
    return DONE
