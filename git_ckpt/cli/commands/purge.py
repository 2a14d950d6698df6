"""`purge`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from git_ckpt.agents.adapters import AGENTS, adapter_for
from git_ckpt.agents.installing import Installation
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.words import count, fold
from git_ckpt.config import enabling
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git.repository import Repository
from git_ckpt.ipc import control
from git_ckpt.maintenance import purge, removal, worktrees
from git_ckpt.paths import as_text
from git_ckpt.sizes import format_size

_REMAINS = {
    "in_workspace": "in the workspace, where the next checkpoint takes it again unless 'scope.skip' names it",
    "in_index": "in git's index, which every checkpoint holds; 'git rm --cached' takes it out",
    "in_history": "in your own commits; once you rewrite those, drop the checkpoints that were taken on them",
    "copies": "the same content under another name; purge that too",
}


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] [--] PATH...\n       %(prog)s --all [--force]"
    parser.add_argument("paths", nargs="*", metavar="PATH", help="what to take out of all checkpoints, for good")
    parser.add_argument("--all", action="store_true", help="remove all checkpoints, the journal and our settings")
    parser.add_argument("-f", "--force", action="store_true", help="confirm --all, or paths that match everything")
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would go, and change nothing")


def run(args: Namespace, console: Console) -> int:
    if args.all == bool(args.paths):
        raise UsageError("name some paths, or give --all", "'git ckpt purge -h' explains both")
    return _everything(args, console) if args.all else _paths(args, console)


def _paths(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws:
        pathspec = context.pathspec(ws, args.paths)
        if not args.force and not (pathspec.included and all(spec.path.strip(b"*") for spec in pathspec.included)):
            raise CkptError("that would take every file out of every checkpoint", "confirm it with --force")
        done = purge.purge(ws, pathspec, dry_run=args.dry_run)
    prune = removal.prune_command(ws.repo)
    remains: dict[str, Sequence[bytes]] = {key: getattr(done, key) for key in _REMAINS}
    if args.json:
        console.json(
            {
                "paths": list(map(as_text, done.paths)),
                "checkpoints": done.checkpoints,
                "refs": done.saved,
                "remains": {key: list(map(as_text, paths)) for key, paths in remains.items()},
                "prune": prune,
            }
        )
    if done.paths:
        saved = f", which moves {count(len(done.saved), 'ref')}" * bool(done.saved)
        verb = "Would purge" if args.dry_run else "Purged"
        console.say(f"{verb} {', '.join(fold(done.paths))} from {count(done.checkpoints, 'checkpoint')}{saved}")
    else:
        console.say("No checkpoint holds such a path.")
    lines = [f"  {', '.join(fold(paths))}: {_REMAINS[key]}\n" for key, paths in remains.items() if paths]
    if lines and not args.json:
        console.write("".join(["Still there:\n", *lines]))
    if done.paths:
        console.say(
            *_until_pruned(prune),
            "Not searched: command lines, conversations, nested repositories' history, and what was pushed or fetched.",
        )
    return PARTIAL if done.in_index or done.in_history or done.copies else DONE


def _everything(args: Namespace, console: Console) -> int:
    repo = context.repository(console)
    traces = removal.find(repo)
    what = (
        f"all checkpoints of all worktrees ({traces.saved:,} saved), "
        f"the journal and the vault ({format_size(traces.size)})"
    )
    if not (args.force or args.dry_run):
        raise CkptError(f"this would remove {what}, and cannot be undone", "confirm it with --force")
    if not args.dry_run:
        removal.remove(repo, lambda: _unhook(repo, console))
    prune = removal.prune_command(repo)
    if args.json:
        console.json({**traces._asdict(), "prune": prune})
    console.say(
        f"{'Would remove' if args.dry_run else 'Removed'} {what}",
        *_until_pruned(prune),
        "Not touched: your files, hooks in your own shell and agent settings, and whatever was pushed.",
    )
    if prune and not args.dry_run and enabling.enabled_since(repo) is not None:
        console.warn(
            "hooks are on for all repositories, so the next command here starts afresh",
            "'git ckpt disable' turns them off here, 'git ckpt disable --all' everywhere",
        )
    return DONE


def _unhook(repo: Repository, console: Console) -> None:
    """Stops the daemons, and takes our hooks out of the agents' settings in each worktree."""
    control.stop_all(repo.common_dir)
    for worktree in worktrees.reachable(repo):
        for agent in AGENTS:
            try:
                installation = Installation(adapter_for(agent), worktree)
                if installation.is_present() and (outcome := installation.uninstall()).changed:
                    console.say(f"Removed the hooks from {escape(outcome.path)}")
            except CkptError as error:
                console.warn(error.message, *error.hints)


def _until_pruned(command: str | None) -> list[str]:
    return [f"Objects that git no longer needs stay on disk until: {escape(command)}"] if command else []
