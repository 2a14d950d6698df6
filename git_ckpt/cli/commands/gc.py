"""`gc`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import count
from git_ckpt.maintenance import gc
from git_ckpt.sizes import format_size


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would go, and change nothing")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws:
        done, most = gc.collect(ws, dry_run=args.dry_run), ws.config["vault.max_size"]
    if args.json:
        console.json(done._asdict())
    verb, holds = ("Would drop", "would hold") if args.dry_run else ("Dropped", "holds")
    freed = max(done.size_before - done.size, 0)
    console.say(
        f"{verb} {count(done.dropped, 'automatic checkpoint')} and {count(done.forgotten, 'entry')}, "
        f"keeping {count(done.kept, 'checkpoint')}",
        *(f"  those of the removed worktree {escape(each)}" for each in done.worktrees),
        f"The vault {holds} {format_size(done.size)}" + f", {format_size(freed)} less" * bool(freed),
    )
    if done.size > most:
        console.warn(
            f"saved, safety and newest checkpoints need more than vault.max_size ({format_size(most)})",
            "'git ckpt list' shows the saved ones, and 'git ckpt drop' lets one go",
        )
    return DONE
