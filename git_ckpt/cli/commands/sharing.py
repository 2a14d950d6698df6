"""`promote`, `push` and `fetch`."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.report import gap_lines, show_gaps
from git_ckpt.cli.words import count, fold

_MOST_LISTED = 100


def configure(parser: Parser, command: str) -> None:
    if command == "promote":
        parser.add_argument("checkpoint", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time")
        parser.add_argument("-b", "--branch", metavar="BRANCH", help="the branch for the commit; by default, ckpt-NAME")
        parser.add_argument(
            "-m", "--message", action="append", metavar="MSG", help="a paragraph of the message; by default, the save's"
        )
        parser.add_argument("-S", "--gpg-sign", action=BooleanOptionalAction, help="by default, as commit.gpgSign says")
        parser.add_argument(
            "--allow-empty", action="store_true", help="even if nothing differs from the checkpoint's HEAD"
        )
    elif command == "push":
        parser.add_argument("remote", metavar="REMOTE", help="a git remote, a URL or a path")
        parser.add_argument("names", nargs="*", metavar="NAME", help="saved checkpoints and tasks; by default, all")
        parser.add_argument("-n", "--dry-run", action="store_true", help="list what would go, and send nothing")
        parser.add_argument("-f", "--force", action="store_true", help="replace a checkpoint there; never a task")
        parser.add_argument("-d", "--delete", action="store_true", help="delete the named ones from the remote")
        parser.add_argument("--allow-ignored", action="store_true", help="send files that have been ignored since")
    else:
        parser.add_argument("remote", nargs="?", default="origin", metavar="REMOTE", help="by default, origin")
        parser.add_argument("-p", "--prune", action="store_true", help="forget what the remote no longer has")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        return {"promote": _promote, "push": _push, "fetch": _fetch}[args.command](workspace, args, console)


def _promote(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    message = "\n\n".join(args.message) if args.message else None
    promoted = workspace.promote(
        args.checkpoint, branch=args.branch, message=message, sign=args.gpg_sign, allow_empty=args.allow_empty
    )
    if args.json:
        console.json(promoted)
    changed = count(len(promoted.paths), "path")
    console.say(f"Promoted {escape(args.checkpoint)} to {promoted.commit[:7]} on {escape(promoted.branch)}: {changed}")
    left_out = [api.Gap(kind="file", path=each.path, reason=each.reason) for each in promoted.left_out]
    console.say(*gap_lines(console, "Left out:", left_out))
    show_gaps(console, "Not as the workspace had it:", promoted.gaps)
    return PARTIAL if promoted.gaps else DONE


def _push(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    if args.delete:
        return _delete(workspace, args, console)

    def show_plan(plan: api.Pushed) -> None:
        console.say(*(line for item in plan.items if item.sent for line in _item_lines(item, in_full=plan.dry_run)))

    pushed = workspace.push(
        args.remote,
        args.names,
        dry_run=args.dry_run,
        force=args.force,
        allow_ignored=args.allow_ignored,
        before_sending=show_plan,
    )
    if args.json:
        console.json(pushed)
    kinds = [item.kind for item in pushed.items if item.sent]
    if kinds:
        what = " and ".join(count(kinds.count(kind), kind) for kind in dict.fromkeys(kinds))
        console.say(f"{'Would push' if args.dry_run else 'Pushed'} {what} to {escape(pushed.remote)}.")
    else:
        console.say(f"{escape(pushed.remote)} has all of it already.")
    return DONE


def _item_lines(item: api.PushedItem, *, in_full: bool) -> Iterator[str]:
    note = " (replaces the remote's)" if item.replaces else ""
    yield f"{item.kind} {escape(item.name)}{note}"
    if item.untracked:
        shown = item.untracked if in_full else item.untracked[:_MOST_LISTED]
        yield f"  {count(len(item.untracked), 'untracked file')} to go along:"
        yield from (f"    {escape(path)}" for path in shown)
        if rest := item.untracked[len(shown) :]:
            yield f"    {', '.join(fold(rest))}"
    if item.left_out:
        yield f"  staying here, but named: {', '.join(fold(item.left_out))}"


def _delete(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    result = workspace.push_delete(args.remote, args.names, dry_run=args.dry_run)
    if args.json:
        console.json(result)
    verb = "Would delete" if args.dry_run else "Deleted"
    console.say(f"{verb} {escape(', '.join(result.deleted))} from {escape(result.remote)}.")
    return DONE


def _fetch(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    fetched = workspace.fetch(args.remote, prune=args.prune)
    if args.json:
        console.json(fetched)
    console.say(*(f"  {item.change:<9}  {item.kind:<10}  {escape(item.name)}" for item in fetched.items))
    if not fetched.items:
        console.say(f"{escape(fetched.remote)} has no checkpoint or task.")
    return DONE
