"""`push` and `fetch`."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.words import count, fold
from git_ckpt.errors import UsageError
from git_ckpt.paths import as_text
from git_ckpt.sharing import fetch, push
from git_ckpt.sharing.push import Outgoing
from git_ckpt.sharing.remote import Remote
from git_ckpt.workspace import Workspace

_MOST_LISTED = 100


def configure(parser: ArgumentParser, command: str) -> None:
    if command == "fetch":
        parser.add_argument("remote", nargs="?", default="origin", metavar="REMOTE", help="by default, origin")
        parser.add_argument("-p", "--prune", action="store_true", help="forget what the remote no longer has")
        return
    parser.add_argument("remote", metavar="REMOTE", help="a git remote, a URL or a path")
    parser.add_argument("names", nargs="*", metavar="NAME", help="saved checkpoints and tasks; by default, all")
    parser.add_argument("-n", "--dry-run", action="store_true", help="list what would go, and send nothing")
    parser.add_argument("-f", "--force", action="store_true", help="replace a checkpoint there; never a task")
    parser.add_argument("-d", "--delete", action="store_true", help="delete the named ones from the remote")
    parser.add_argument("--allow-ignored", action="store_true", help="send files that have been ignored since")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws:
        remote = Remote(ws.repo, ws.store, args.remote, current_directory())
        if args.command == "fetch":
            _fetch(ws, console, remote, args)
        elif args.delete:
            _delete(console, remote, args)
        else:
            _push(ws, console, remote, args)
    return DONE


def _push(ws: Workspace, console: Console, remote: Remote, args: Namespace) -> None:
    outgoing = push.plan(ws, remote, args.names, force=args.force, allow_ignored=args.allow_ignored)
    sent = [each for each in outgoing if each.refs]
    console.say(*(line for each in sent for line in _listing(each, everything=args.dry_run)))
    if sent and not args.dry_run:
        remote.push({ref: commit for each in sent for ref, commit in each.refs.items()})
    if args.json:
        items = [
            {
                "kind": each.kind,
                "name": each.name,
                "sent": bool(each.refs),
                "untracked": [as_text(path) for path in each.untracked],
                "left_out": [as_text(path) for path in each.left_out],
            }
            for each in outgoing
        ]
        console.json({"remote": remote.name, "dry_run": args.dry_run, "items": items})
    kinds = [each.kind for each in sent]
    what = " and ".join(count(kinds.count(kind), kind) for kind in dict.fromkeys(kinds))
    verb, name = "Would push" if args.dry_run else "Pushed", escape(remote.name)
    console.say(f"{verb} {what} to {name}." if sent else f"{name} has all of it already.")


def _listing(outgoing: Outgoing, *, everything: bool) -> Iterator[str]:
    yield f"{outgoing.kind} {escape(outgoing.name)}" + " (replaces the remote's)" * outgoing.replaces
    if untracked := outgoing.untracked:
        shown = untracked if everything else untracked[:_MOST_LISTED]
        yield f"  {count(len(untracked), 'untracked file')} to go along:"
        yield from (f"    {escape(path)}" for path in shown)
        if rest := untracked[len(shown) :]:
            yield f"    {', '.join(fold(rest))}"
    if outgoing.left_out:
        yield f"  staying here, but named: {', '.join(fold(outgoing.left_out))}"


def _delete(console: Console, remote: Remote, args: Namespace) -> None:
    if not args.names:
        raise UsageError("--delete needs the names of what to delete")
    refs = push.deletions(remote, args.names)
    if not args.dry_run:
        remote.push(dict.fromkeys(refs))
    if args.json:
        console.json({"remote": remote.name, "dry_run": args.dry_run, "deleted": args.names})
    verb = "Would delete" if args.dry_run else "Deleted"
    console.say(f"{verb} {escape(', '.join(args.names))} from {escape(remote.name)}.")


def _fetch(ws: Workspace, console: Console, remote: Remote, args: Namespace) -> None:
    incoming, problems = fetch.fetch(ws.repo, ws.store, remote, prune=args.prune)
    if args.json:
        console.json({"remote": remote.name, "items": [each._asdict() for each in incoming], "problems": problems})
    console.say(*(f"  {each.change:<9}  {each.kind:<10}  {escape(each.name)}" for each in incoming))
    if not incoming:
        console.say(f"{escape(remote.name)} has no checkpoint or task.")
    for problem in problems:
        console.warn(problem)
    for each in incoming:
        if each.change == fetch.DIVERGED:
            console.warn(
                f"task '{each.name}' and yours have diverged; both are kept as they are",
                f"'git ckpt task merge {shlex.quote(each.name)}' joins them",
            )
