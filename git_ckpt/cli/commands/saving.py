"""`save`, `list` and `drop`."""

from argparse import Namespace

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import ago, aligned, not_stored_lines, summary
from git_ckpt.paths import as_bytes


def configure(parser: Parser, command: str) -> None:
    if command == "save":
        parser.add_argument("name", nargs="?", metavar="NAME", help="what to call it; by default, its entry number")
        parser.add_argument("-m", "--message", default="", metavar="MSG", help="a note to go with it")
        parser.add_argument("-f", "--force", action="store_true", help="replace a checkpoint of the same name")
    elif command == "list":
        parser.add_argument("-z", dest="nul", action="store_true", help="print only names, each ended by NUL")
    else:
        parser.add_argument("checkpoint", metavar="CKPT", help="a saved name, or an entry")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        {"save": _save, "list": _list, "drop": _drop}[args.command](workspace, args, console)
    return DONE


def _save(workspace: api.Workspace, args: Namespace, console: Console) -> None:
    saved = workspace.save(args.name, args.message, force=args.force)
    if args.json:
        console.json(saved)
    name = f"{escape(saved.name)} (entry {saved.id})" if saved.name else f"entry {saved.id}"
    holds = [summary(saved.contents), *(f"state '{escape(each.name)}'" for each in saved.states if each.stored)]
    console.say(f"Saved {name}: {', '.join(holds)}", *not_stored_lines(saved.contents))


def _list(workspace: api.Workspace, args: Namespace, console: Console) -> None:
    saved = workspace.list()
    if args.json:
        console.json(saved)
    elif args.nul:
        console.write(b"".join(as_bytes(each.ref.rpartition("/")[2]) + b"\0" for each in saved))
    elif not args.quiet:
        rows = aligned(list(map(_cells, saved))) if saved else []
        console.page("  ".join([console.paint(id, "yellow"), *rest]).rstrip() for id, *rest in rows)
        if fetched := workspace.list_fetched():
            console.say(f"Fetched: {', '.join(map(escape, fetched))}")
        elif not saved:
            console.hint("nothing is saved yet; 'git ckpt save NAME' saves the workspace")


def _cells(saved: api.Saved) -> tuple[str, ...]:
    subject = saved.message.partition("\n")[0]
    return f"#{saved.id}" if saved.id else "", escape(saved.name or ""), ago(saved.time), escape(subject)


def _drop(workspace: api.Workspace, args: Namespace, console: Console) -> None:
    dropped = workspace.drop(args.checkpoint)
    if args.json:
        console.json(dropped)
    was = f" (was {dropped.commit[:7]})" if dropped.commit else ""
    console.say(f"Dropped {escape(dropped.dropped)}{was}")
