"""`restore`, `undo`, `redo` and `revert`."""

from argparse import Namespace

from git_ckpt import api
from git_ckpt.cli import context, report
from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import UsageError


def configure(parser: Parser, command: str) -> None:
    parser.set_defaults(takes_rest=command != "redo")
    if command == "restore":
        parser.usage = "%(prog)s CKPT [<options>] [-- PATH...]\n       %(prog)s --continue | --abort"
        parser.add_argument(
            "checkpoint", nargs="?", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time"
        )
    elif command == "undo":
        parser.usage = "%(prog)s [ENTRY] [<options>] [-- PATH...]"
        parser.add_argument(
            "entry", nargs="?", metavar="ENTRY", help="its number in 'git ckpt log'; by default, your last"
        )
        parser.add_argument("--unsure", action="store_true", help="also take back what may be your own edits")
    elif command == "revert":
        parser.usage = "%(prog)s ENTRY [<options>] [-- PATH...]"
        parser.add_argument("entry", metavar="ENTRY", help="its number in 'git ckpt log'")
        choice = parser.exclusive_group()
        choice.add_argument("-p", "--patch", action="store_true", help="choose hunks, as in 'git restore -p'")
        choice.add_argument("--list-hunks", action="store_true", help="print the hunks with their ids")
        choice.add_argument("--hunk", action="append", metavar="ID", help="only this hunk; may be repeated")
    parser.add_argument("-n", "--dry-run", action="store_true", help="print the plan, and change nothing")
    if command == "restore":
        _configure_restore(parser)
    else:
        parser.add_argument("--strict", action="store_true", help="refuse unless it would be exact")


def _configure_restore(parser: Parser) -> None:
    parser.add_argument("--strict", action="store_true", help="refuse unless it would be exact, HEAD included")
    parser.add_argument("--head", action="store_true", help="move HEAD and its branch back too")
    parser.add_argument("--refs", action="store_true", help="bring back all git state too: refs, stash and settings")
    parser.add_argument("--keep-outside", action="store_true", help="keep edits that no recorded command made")
    parser.add_argument("--state", action="store_true", help="put back each [[state]] too, such as a database")
    talk = parser.exclusive_group()
    talk.add_argument("--conversation", action="store_true", help="also fork the agent's conversation as it was")
    talk.add_argument("--only-conversation", action="store_true", help="only do that, and leave the files")
    ways_out = parser.exclusive_group()
    ways_out.add_argument("--continue", dest="resume", action="store_true", help="finish an interrupted restore")
    ways_out.add_argument("--abort", action="store_true", help="go back to where an interrupted restore began")


def run(args: Namespace, console: Console) -> int:
    if args.command == "restore":
        return _restore(args, console)
    if args.command == "revert" and (args.patch or args.list_hunks):
        from git_ckpt.cli import hunks

        return hunks.revert_chosen(args, console) if args.patch else hunks.show_list(args, console)
    with context.open_workspace(console) as workspace:
        if args.command == "undo":
            done = workspace.undo(args.entry, args.rest, unsure=args.unsure, dry_run=args.dry_run, strict=args.strict)
        elif args.command == "redo":
            done = workspace.redo(dry_run=args.dry_run, strict=args.strict)
        else:
            done = workspace.revert(args.entry, args.rest, hunks=args.hunk, dry_run=args.dry_run, strict=args.strict)
    return report.show(console, done)


def _restore(args: Namespace, console: Console) -> int:
    choices = ("head", "refs", "keep_outside", "state", "conversation", "only_conversation")
    options = {name: getattr(args, name) for name in choices}
    has_choices = args.rest or any(options.values())
    if (args.resume or args.abort) and (args.checkpoint or has_choices):
        raise UsageError("--continue and --abort take no checkpoint, path or other choice")
    if not (args.resume or args.abort) and args.checkpoint is None:
        from git_ckpt.cli.commands import browse

        if browse.has_terminal() and not (has_choices or args.dry_run or args.strict or args.json):
            return browse.run(args, console)
        raise UsageError("which checkpoint?", "'git ckpt list' and 'git ckpt log' show them; 'latest' is the last save")

    with context.open_workspace(console) as workspace:
        if args.resume:
            done = workspace.restore_continue(dry_run=args.dry_run, strict=args.strict)
        elif args.abort:
            done = workspace.restore_abort(dry_run=args.dry_run, strict=args.strict)
        else:
            done = workspace.restore(args.checkpoint, args.rest, dry_run=args.dry_run, strict=args.strict, **options)
    return _show_restore(console, done, is_only_conversation=args.only_conversation)


def _show_restore(console: Console, done: api.Report, *, is_only_conversation: bool) -> int:
    if done.conversation and is_only_conversation and done.is_exact and not console.wants_json:
        console.say("The files are left as they are.", *report.conversation_lines(done.conversation))
        return DONE
    status = report.show(console, done)
    if done.conversation:
        console.say("", *report.conversation_lines(done.conversation))
    return status
