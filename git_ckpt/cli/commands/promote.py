"""`promote`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.gaps import gap_lines, show_gaps
from git_ckpt.cli.words import count
from git_ckpt.git.branches import HEADS
from git_ckpt.paths import as_text
from git_ckpt.restore.report import Gap
from git_ckpt.sharing.promote import promote


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time")
    parser.add_argument("-b", "--branch", metavar="BRANCH", help="the branch for the commit; by default, ckpt-NAME")
    parser.add_argument(
        "-m", "--message", action="append", metavar="MSG", help="a paragraph of the message; by default, the save's"
    )
    parser.add_argument("-S", "--gpg-sign", action=BooleanOptionalAction, help="by default, as commit.gpgSign says")
    parser.add_argument("--allow-empty", action="store_true", help="even if nothing differs from the checkpoint's HEAD")


def run(args: Namespace, console: Console) -> int:
    message = "\n\n".join(args.message) if args.message else None
    with context.workspace(console) as ws:
        done = promote(ws, args.checkpoint, args.branch, message, sign=args.gpg_sign, allow_empty=args.allow_empty)
    branch = done.branch.removeprefix(HEADS)
    if args.json:
        console.json(
            {
                "commit": done.commit,
                "branch": branch,
                "parents": done.parents,
                "paths": [as_text(path) for path in done.changed],
                "left_out": [{"path": as_text(path), "reason": reason} for path, reason in done.left_out],
                "gaps": documents.of_gaps(done.gaps),
            }
        )
    changed = count(len(done.changed), "path")
    console.say(f"Promoted {escape(args.checkpoint)} to {done.commit[:7]} on {escape(branch)}: {changed}")
    console.say(*gap_lines(console, "Left out:", [Gap("file", *each) for each in done.left_out]))
    show_gaps(console, "Not as the workspace had it:", done.gaps)
    return PARTIAL if done.gaps else DONE
