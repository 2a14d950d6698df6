"""`recover`."""

import time
from argparse import Namespace

from git_ckpt import api
from git_ckpt.cli import context, report
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import ago
from git_ckpt.errors import UsageError
from git_ckpt.sizes import format_size


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [DIR] [--into DIR] [<options>]\n       %(prog)s --list | --forget DIR"
    parser.add_argument("place", nargs="?", metavar="DIR", help="where it was, or its spare's id; by default, here")
    parser.add_argument("-n", "--dry-run", action="store_true", help="print the plan, and change nothing")
    ways = parser.exclusive_group()
    ways.add_argument("--into", metavar="DIR", help="make a copy in this empty directory instead")
    ways.add_argument("--list", action="store_true", help="list the spares on this machine")
    ways.add_argument("--forget", metavar="DIR", help="remove that repository's spare, for good")


def run(args: Namespace, console: Console) -> int:
    if args.place is not None and (args.list or args.forget is not None):
        raise UsageError("--list and --forget take no other directory")
    if "" in (args.place, args.into, args.forget):
        raise UsageError("an empty string is not a directory")
    with context.open_workspace(console) as workspace:
        if args.list:
            return _list(console, workspace.list_spares())
        if args.forget:
            return _forgotten(console, workspace.forget_spares(args.forget, dry_run=args.dry_run), args.dry_run)
        return report.show(console, workspace.recover(args.place, into=args.into, dry_run=args.dry_run))


def _list(console: Console, spares: list[api.Spare]) -> int:
    if console.wants_json:
        console.json(spares)
    elif spares:
        console.page(map(_line, spares))
    else:
        console.say("There are no spares.")
    return DONE


def _line(spare: api.Spare) -> str:
    state = ""
    if spare.host:
        state = f" (on {escape(spare.host)})"
    elif not spare.exists:
        days = max(round(((spare.expires or 0) - time.time()) / 86_400), 1)
        state = f" (gone; kept for {days} more {'day' if days == 1 else 'days'})"
    return f"{spare.id}  {format_size(spare.size):>9}  {ago(spare.time):<16} {escape(spare.path)}{state}"


def _forgotten(console: Console, spares: list[api.Spare], is_dry_run: bool) -> int:
    if console.wants_json:
        console.json(spares)
    verb = "Would remove" if is_dry_run else "Removed"
    console.say(*(f"{verb} the spare of {escape(each.path)} ({format_size(each.size)})" for each in spares))
    if any(each.exists for each in spares):
        console.hint("its next checkpoint makes another, unless spare.enabled is false")
    return DONE
