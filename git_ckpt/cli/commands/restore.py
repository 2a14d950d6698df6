"""`restore`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from git_ckpt.cli import context
from git_ckpt.cli.console import Console
from git_ckpt.errors import UsageError


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s CKPT [<options>] [-- PATH...]\n       %(prog)s --continue | --abort"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("checkpoint", nargs="?", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time")
    parser.add_argument("-n", "--dry-run", action="store_true", help="print the plan, and change nothing")
    parser.add_argument("--strict", action="store_true", help="refuse unless it would be exact, HEAD included")
    parser.add_argument("--head", action="store_true", help="move HEAD and its branch back too")
    parser.add_argument("--keep-outside", action="store_true", help="keep edits that no recorded command made")
    parser.add_argument("--state", action="store_true", help="put back each [[state]] too, such as a database")
    talk = parser.add_mutually_exclusive_group()
    talk.add_argument("--conversation", action="store_true", help="also fork the agent's conversation as it was")
    talk.add_argument("--only-conversation", action="store_true", help="only do that, and leave the files")
    ways_out = parser.add_mutually_exclusive_group()
    ways_out.add_argument("--continue", dest="resume", action="store_true", help="finish an interrupted restore")
    ways_out.add_argument("--abort", action="store_true", help="go back to where an interrupted restore began")


def run(args: Namespace, console: Console) -> int:
    resuming = args.resume or args.abort
    rewinding = args.conversation or args.only_conversation
    if args.only_conversation and (args.rest or args.head or args.keep_outside or args.state):
        raise UsageError("--only-conversation leaves the files, and takes no path or choice about them")
    if resuming and (args.checkpoint or args.rest or args.head or args.keep_outside or args.state or rewinding):
        raise UsageError("--continue and --abort take no checkpoint, path or other choice")
    if not resuming and args.checkpoint is None:
        from git_ckpt.cli.commands import browse

        choices = (args.rest, args.head, args.keep_outside, args.state, args.dry_run, args.strict, rewinding)
        if browse.has_terminal() and not any(choices) and not args.json:
            return browse.run(args, console)
        raise UsageError("which checkpoint?", "'git ckpt list' and 'git ckpt log' show them; 'latest' is the last save")
    if args.head and args.rest:
        raise UsageError("--head restores the whole workspace, and takes no paths")

    opened = context.workspace(console, lenient=True, mention_interrupted=False, follow_hooks=True)
    with opened as ws, ws.worktree.scanning_ahead():
        from git_ckpt.cli import report
        from git_ckpt.resources.restoring import States
        from git_ckpt.restore import goals, intent, protocol, revisions

        if resuming:
            aim = partial(intent.resume, ws.store, ws.journal, abort=args.abort)
        else:
            target = revisions.resolve(ws, args.checkpoint)
            aim = partial(
                goals.of_target,
                ws,
                target=target,
                pathspec=context.pathspec(ws, args.rest),
                move_head=args.head,
                keep_outside=args.keep_outside,
            )
        states = States(ws, put_back=args.state)
        if rewinding:
            from git_ckpt.cli import conversation

            options = {"only": args.only_conversation, "dry_run": args.dry_run, "strict": args.strict}
            return conversation.restore(ws, console, target, aim, states, **options)
        done = protocol.restore(ws, aim, dry_run=args.dry_run, strict=args.strict, resuming=resuming, companion=states)
    return report.show(console, done)
