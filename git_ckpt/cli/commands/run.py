"""`run`."""

from argparse import REMAINDER, BooleanOptionalAction, Namespace
from contextlib import nullcontext

from git_ckpt import api
from git_ckpt.cli import child, context
from git_ckpt.cli.console import FAILED, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.report import show_gaps
from git_ckpt.cli.words import count, fold
from git_ckpt.errors import CkptError


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] -- CMD..."
    parser.add_argument("--isolated", action="store_true", help="in a throwaway copy; only a success comes over")
    parser.add_argument("--confine", action="store_true", help="no writing outside the workspace, and no network")
    parser.add_argument(
        "--observe", action=BooleanOptionalAction, help="see what it does, and save the outside files that it changes"
    )
    parser.add_argument(
        "words", nargs=REMAINDER, metavar="CMD", help="the program and its arguments; no shell is involved"
    )


def run(args: Namespace, console: Console) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words

    def show_missing(gaps: list[api.Gap]) -> None:
        show_gaps(console, "Missing in the throwaway copy:", gaps, aside=True)

    with context.open_workspace(console) as workspace, child.unwinding_on_signals() if args.isolated else nullcontext():
        ran = workspace.run(
            words, isolated=args.isolated, confine=args.confine, observe=args.observe, on_missing=show_missing
        )
    if args.json:
        console.json(ran)
    return _show_isolated(console, ran) if isinstance(ran, api.RanIsolated) else ran.status


def _show_isolated(console: Console, ran: api.RanIsolated) -> int:
    """Our own lines go to standard error, because standard output is the command's."""
    if ran.report:
        if not (console.is_quiet or console.wants_json):
            console.write(f"Brought over as entry {ran.id}: {_brought_over(ran.report)}\n", 2)
        show_gaps(console, "Not brought over:", ran.gaps, aside=True)
    elif ran.error:
        console.complain(CkptError(ran.error, *ran.hints))
    else:
        console.complain(CkptError(f"the command failed with exit {ran.status}, so the workspace is untouched"))
    if ran.checkpoint and not console.wants_json:
        way_to_see = f"git ckpt diff {ran.id}^ {ran.checkpoint}"
        console.write(f"What it left is saved as {ran.checkpoint}: '{way_to_see}' shows it.\n", 2)
    if not ran.applied:
        return ran.status or FAILED
    return PARTIAL if ran.gaps else ran.status


def _brought_over(report: api.Report) -> str:
    parts = []
    if changed := [change.path for change in report.changes]:
        parts.append(f"{count(len(changed), 'path')} ({', '.join(fold(changed, most=4))})")
    if report.index:
        parts.append("the index")
    if report.head.is_moved:
        parts.append(f"HEAD, now {escape(report.head.now_in_words)}")
    return ", ".join(parts) or "no change"
