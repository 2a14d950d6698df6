"""`drop`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.maintenance.gc import drop
from git_ckpt.restore import revisions


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a saved name, or an entry")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws, ws.store.locked():
        target = revisions.resolve(ws, args.checkpoint)
        drop(ws.repo, ws.store, ws.journal, target)
    if args.json:
        console.json(
            {
                "dropped": target.label,
                "id": target.entry and target.entry.id,
                "ref": target.ref,
                "commit": target.commit,
            }
        )
    console.say(f"Dropped {escape(target.label)}" + (f" (was {target.commit[:7]})" if target.commit else ""))
    return DONE
