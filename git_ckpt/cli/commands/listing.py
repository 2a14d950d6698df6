"""`list`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.capture import recording
from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import ago, aligned
from git_ckpt.paths import as_bytes
from git_ckpt.restore import fetched


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("-z", dest="nul", action="store_true", help="print only names, each ended by NUL")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console, lenient=True, follow_hooks=True) as ws:
        saved = recording.list_saved(ws.store, ws.journal)
        from_elsewhere = fetched.names(ws.store.refs)
    if args.json:
        console.json([documents.of_saved(each) for each in saved])
    elif args.nul:
        console.write(b"".join(as_bytes(each.ref.rpartition("/")[2]) + b"\0" for each in saved))
    elif saved:
        rows = [
            (
                f"#{each.id}" if each.id else "",
                escape(each.name or ""),
                ago(each.time),
                escape(each.message.partition("\n")[0]),
            )
            for each in saved
        ]
        console.page("  ".join([console.paint(id, "yellow"), *rest]).rstrip() for id, *rest in aligned(rows))
    elif not from_elsewhere:
        console.hint("nothing is saved yet; 'git ckpt save NAME' saves the workspace")
    if from_elsewhere and not args.nul:
        console.say(f"Fetched: {', '.join(map(escape, from_elsewhere))}")
    return DONE
