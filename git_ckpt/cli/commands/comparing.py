"""`diff`, `show` and `difftool`."""

import os
import time
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator
from typing import TypedDict

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.patch_text import patch_text
from git_ckpt.cli.words import (
    OBSERVED,
    ago,
    at_most,
    changed_in_git,
    not_stored_lines,
    outside_files,
    shorten,
    summary,
)
from git_ckpt.errors import UsageError
from git_ckpt.paths import as_bytes, as_text

_LETTERS = {"modify": b"M", "create": b"A", "delete": b"D"}


def configure(parser: Parser, command: str) -> None:
    parser.set_defaults(takes_rest=True)
    if command == "show":
        parser.usage = "%(prog)s [CKPT] [<options>] [-- PATH...]\n       %(prog)s CKPT:PATH"
        parser.add_argument("checkpoint", nargs="?", default="latest", metavar="CKPT", help="by default, latest")
    else:
        parser.usage = "%(prog)s [CKPT [CKPT]] [<options>] [-- PATH...]"
        parser.add_argument("old", nargs="?", default="latest", metavar="CKPT", help="by default, latest")
        parser.add_argument("new", nargs="?", metavar="CKPT", help="by default, the workspace")
    if command == "difftool":
        parser.add_argument("-d", "--dir-diff", action="store_true", help="start the tool once, on two directories")
        parser.add_argument("-t", "--tool", metavar="TOOL", help="by default, git's diff.tool")
        parser.add_argument("-x", "--extcmd", metavar="COMMAND", help="run this instead, with the two paths")
        parser.add_argument("--prompt", action=BooleanOptionalAction, help="ask before each file")
        parser.add_argument("-y", dest="prompt", action="store_false", default=None, help="the same as --no-prompt")
        return
    forms = parser.exclusive_group()
    forms.add_argument("--stat", action="store_true", help="print how much each file changed")
    forms.add_argument("--name-only", action="store_true", help="print only the changed paths")
    forms.add_argument("--name-status", action="store_true", help="print them with A, M or D")
    parser.add_argument("-z", dest="nul", action="store_true", help="with those two, end each field with NUL")
    if command == "diff":
        parser.add_argument("--exit-code", action="store_true", help="exit with 1 if there are differences")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        return {"diff": _diff, "show": _show, "difftool": _difftool}[args.command](workspace, args, console)


def _diff(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    diff = workspace.diff(args.old, args.new, args.rest, **_style(workspace, args, console))
    output = b"" if args.quiet else _text(diff, args)
    if args.json:
        diff.patch = as_text(output)
        console.json(diff)
    else:
        console.page(output)
    return int(bool(diff.changes)) if args.exit_code or args.quiet else DONE


def _show(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    name, colon, path = args.checkpoint.partition(":")
    if colon and not api.is_time(args.checkpoint):
        if args.json:
            console.json(workspace.show_file(name, path))
        else:
            workspace.stream_file(name, path, console.write)
        return DONE
    shown = workspace.show(args.checkpoint, args.rest, **_style(workspace, args, console))
    output = _text(shown, args)
    if args.json:
        shown.patch = as_text(output)
        console.json(shown)
    elif args.nul:
        console.page(output)
    elif args.quiet:
        console.page(not_stored_lines(shown.contents))
    else:
        heading = [*_heading(console, shown), *([""] if output else [])]
        console.page(os.fsencode("".join(f"{line}\n" for line in heading)) + output)
    return DONE


def _difftool(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    from git_ckpt.cli import child

    if args.json:
        raise UsageError("difftool prints no JSON", "'git ckpt diff --json' does")
    with child.unwinding_on_signals():
        has_succeeded = workspace.difftool(
            args.old,
            args.new,
            args.rest,
            dir_diff=args.dir_diff,
            tool=args.tool,
            extcmd=args.extcmd,
            prompt=args.prompt,
        )
    return DONE if has_succeeded else FAILED


class _Style(TypedDict):
    format: api.Format
    colour: bool
    width: int


def _style(workspace: api.Workspace, args: Namespace, console: Console) -> _Style:
    format: api.Format = "patch"
    if args.name_only or args.name_status or (args.quiet and not (args.json and args.command == "show")):
        format = None
    elif args.stat:  # someone who names paths wants to see into them
        format = "stat" if args.json or args.rest else "folded-stat"
    workspace.find()  # since git's settings decide about colour
    return _Style(format=format, colour=console.uses_colour() and not args.json, width=min(console.width, 120))


def _text(diff: api.Diff, args: Namespace) -> bytes:
    if args.name_only or args.name_status:
        return b"".join(_name_line(change, args) for change in diff.changes)
    return patch_text(diff, for_terminal=os.isatty(1) and not args.json)


def _name_line(change: api.Change, args: Namespace) -> bytes:
    fields = [as_bytes(change.path) if args.nul else os.fsencode(escape(change.path))]
    if args.name_status:
        fields.insert(0, _LETTERS[change.action])
    return b"\0".join(fields) + b"\0" if args.nul else b"\t".join(fields) + b"\n"


def _heading(console: Console, shown: api.Shown) -> Iterator[str]:
    entry = None if shown.is_before else shown.entry
    commit = f" ({shown.commit[:12]})" if shown.commit else ""
    yield console.paint(f"checkpoint {escape(shown.checkpoint)}{commit}", "yellow")
    if entry:
        status = f" (exit {entry.exit})" if entry.exit else ""
        yield f"Entry:  #{entry.id} {entry.source}: {escape(entry.title)}{status}"
    yield f"Date:   {time.strftime('%a %b %d %H:%M:%S %Y', time.localtime(shown.time))} ({ago(shown.time)})"
    yield f"HEAD:   {escape(shown.contents.head)}"
    yield f"Holds:  {summary(shown.contents)}"
    for position, call in enumerate(shown.calls or ()):
        what = escape(call.title.partition(": ")[2])  # the prompt has named the agent
        yield f"{'' if position else 'Calls:':<8}#{call.id} {shorten(what, max(30, console.width - 16))}"
    if entry and (changed := changed_in_git(entry, most=20)):
        yield f"Git:    changed {', '.join(changed)}"
    if entry:
        yield from _beyond_the_workspace(entry)
    yield from not_stored_lines(shown.contents)
    if entry and entry.kind == "save" and entry.message:
        yield from ("", *(f"    {escape(line)}" for line in entry.message.split("\n")))


def _beyond_the_workspace(entry: api.Entry) -> Iterator[str]:
    if entry.observed != "none" or entry.blind_spots:
        yield f"Seen:   {'; '.join([OBSERVED[entry.observed], *map(escape, entry.blind_spots)])}"
    connections = [f"connected to {escape(address)}" for address in entry.connections]
    for position, phrase in enumerate([*outside_files(entry.outside_files, most=20), *at_most(connections, 20)]):
        yield f"{'' if position else 'Beyond:':<8}{phrase}"
