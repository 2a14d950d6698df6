"""`enable` and `disable`."""

import os
from argparse import ArgumentParser, Namespace

from git_ckpt.capture import checkpoint, recording
from git_ckpt.capture.publish import publish
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.holdings import not_stored_lines, summary
from git_ckpt.config import enabling
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git import shadow
from git_ckpt.git.repository import NoWorkspaceError
from git_ckpt.ipc import control
from git_ckpt.platform.installation import RC_LINES
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument(
        "--all", "--global", action="store_true", help="every repository that has made no choice of its own"
    )
    if command == "enable":
        parser.add_argument("--force", action="store_true", help="even if the workspace is your home directory")
        parser.add_argument("--shadow", action="store_true", help="in a plain directory, and leave nothing in it")


def run(args: Namespace, console: Console) -> int:
    is_on, root = args.command == "enable", None
    if is_on and args.shadow:
        _make_shadow(args)
    if args.all:
        enabling.set_enabled_everywhere(is_on)
        console.say(f"Hooks are {'on' if is_on else 'off'} in every repository that has made no choice of its own.")
    try:
        with context.workspace(console, lenient=not is_on) as ws:
            root = ws.repo.root
            if not args.all:
                enable(ws, console, force=args.force) if is_on else _disable(ws, console)
            elif enabling.enabled_since(ws.repo) is None:
                _wind_down(ws)
            elif is_on:
                _first_checkpoint(ws, console)
    except NoWorkspaceError:
        if not args.all:
            raise
    if args.json:
        console.json({"enabled": is_on, "all": args.all, "workspace": root})
    if is_on:
        line, file = RC_LINES.get(os.path.basename(os.environ.get("SHELL", "")), RC_LINES["bash"])
        console.hint(f"typed commands are journaled once you have the line {line} in {file}")
    return DONE


def _make_shadow(args: Namespace) -> None:
    if args.all:
        raise UsageError("--shadow is for one directory, and does not go with --all")
    root = os.path.realpath(current_directory())
    if not shadow.find(root):
        if root == os.path.realpath(os.path.expanduser("~")) and not args.force:
            raise _home_refusal("enable --shadow")
        shadow.create(root)


def _home_refusal(command: str) -> CkptError:
    return CkptError(
        "this workspace is your home directory, so every checkpoint would take in all of it",
        f"leave out what does not belong with 'scope.skip', then confirm with 'git ckpt {command} --force'",
    )


def enable(ws: Workspace, console: Console, *, force: bool = False) -> None:
    if enabling.is_home(ws.repo) and not force:
        raise _home_refusal("enable")
    with ws.store.locked():  # so that a hook waits for the first checkpoint, and does not race to take it
        enabling.set_enabled(ws.repo, True)
        _first_checkpoint(ws, console)


def _first_checkpoint(ws: Workspace, console: Console) -> None:
    control.write_hook_settings(ws.worktree, ws.config)
    state = ws.store.state(checkpoint.take(ws))
    publish(ws.repo, ws.store, ws.journal)
    console.say(f"Hooks are on in {escape(ws.repo.root)}: {summary(ws, state)}")
    console.say(*not_stored_lines(ws, state))


def _disable(ws: Workspace, console: Console) -> None:
    enabling.set_enabled(ws.repo, False)
    _wind_down(ws)
    console.say(f"Hooks are off in {escape(ws.repo.root)}. Its checkpoints are kept.")


def _wind_down(ws: Workspace) -> None:
    """No end hook will come for what is running now."""
    control.stop_all(ws.repo.common_dir)
    for entry in ws.journal.running():
        if entry.hooked:
            recording.end(ws, entry, None)
    publish(ws.repo, ws.store, ws.journal)
