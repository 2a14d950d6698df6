"""`blame`."""

import re
from argparse import ArgumentTypeError, Namespace

from git_ckpt.cli import context
from git_ckpt.cli.blame_text import Annotations
from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import CkptError, UsageError


def _line_range(text: str) -> slice:
    """As git's: `10,20`, `10,+5`, `10` or `,20`."""
    match = re.fullmatch(r"([1-9][0-9]{0,9})?(?:,(?:(\+)?([1-9][0-9]{0,9}))?)?", text)
    if not (text and match):
        raise ArgumentTypeError(f"'{text}' is not a range of lines, such as 10,20 or 10,+5")
    first, last = int(match[1] or 1), int(match[3]) if match[3] else None
    if last is None:
        return slice(first - 1, None)
    return slice(first - 1, first - 1 + last) if match[2] else slice(min(first, last) - 1, max(first, last))


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] [CKPT] [--] PATH"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("checkpoint", nargs="?", metavar="CKPT", help="by default, the file as it is now")
    parser.add_argument("path", nargs="?", metavar="PATH", help="one file, which may be ignored")
    parser.add_argument("-L", dest="lines", type=_line_range, metavar="FIRST,LAST", help="only these lines")
    parser.add_argument("-w", dest="ignore_whitespace", action="store_true", help="see through changes of whitespace")


def run(args: Namespace, console: Console) -> int:
    words = [word for word in (args.checkpoint, args.path, *args.rest) if word is not None]
    if len(words) not in (1, 2) or len(args.rest) > 1 or not words[-1]:
        raise UsageError("blame takes one file", "usage: git ckpt blame [CKPT] PATH")
    with context.open_workspace(console) as workspace:
        blame = workspace.blame(words[-1], *words[:-1], ignore_whitespace=args.ignore_whitespace)
    if args.lines:
        if args.lines.start >= len(blame.lines):
            raise CkptError(f"'{blame.path}' has no line {args.lines.start + 1}")
        blame.lines = blame.lines[args.lines]
    if args.json:
        console.json(blame)
    elif not args.quiet:
        rows = Annotations(blame, console.width).rows()
        is_coloured = console.uses_colour()
        console.page(
            "".join(console.paint(text, style) if is_coloured else text for text, style in row) for row in rows
        )
    return DONE
