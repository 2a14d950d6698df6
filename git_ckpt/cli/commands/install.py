"""`install` and `uninstall`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.agents.adapters import AGENTS, adapter_for
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.installing import Installation, Outcome
from git_ckpt.cli import context
from git_ckpt.cli.commands.enable import enable
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.config import enabling
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import NoWorkspaceError, Repository


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("agent", choices=AGENTS, metavar="AGENT", help=", ".join(AGENTS))
    parser.add_argument("--user", action="store_true", help="your settings for all projects, not this worktree's")


def run(args: Namespace, console: Console) -> int:
    adapter, repo = adapter_for(args.agent), None
    try:
        repo = context.repository(console)
    except NoWorkspaceError:
        if not args.user and args.command == "install":
            raise
    outcome = (_install if args.command == "install" else _uninstall)(adapter, repo, args.user, console)
    if args.json:
        console.json(
            {
                "agent": adapter.name,
                "path": outcome.path,
                "changed": outcome.changed,
                "shared": outcome.is_shared,
                "enabled": bool(repo and enabling.enabled_since(repo)),
            }
        )
    return DONE


def _install(adapter: Adapter, repo: Repository | None, for_user: bool, console: Console) -> Outcome:
    def install() -> Outcome:
        outcome = Installation(adapter, None if for_user else repo).install()
        verb = "Installed" if outcome.changed else "Already installed:"
        console.say(f"{verb} the hooks for {adapter.title} in {escape(outcome.path)}")
        return outcome

    if repo is None or (for_user and enabling.is_home(repo)):
        outcome = install()
    elif enabling.is_home(repo) and enabling.enabled_since(repo) is None:
        raise CkptError(
            "this workspace is your home directory, so every checkpoint would take in all of it",
            f"'git ckpt install {adapter.name} --user' installs the hooks for all of your projects",
            "if you do mean this one, run 'git ckpt enable --force' first",
        )
    else:
        with context.workspace(console) as ws:
            outcome = install()
            enable(ws, console, force=True)  # afterwards, so that no restore to its checkpoint takes the hooks away

    private = f"'git ckpt install {adapter.name} --user' keeps them out of the project"
    if outcome.is_shared:
        console.warn(
            f"{adapter.project_file} is shared with teammates once committed, and names this machine's paths", private
        )
    elif adapter.is_project_file_shared and not for_user:
        console.say(f"{adapter.title} has no project file that is not shared with teammates, but git ignores this one.")
    if repo and _is_present(Installation(adapter, repo if for_user else None), outcome):
        console.warn(
            "the hooks are in both your settings and this worktree's, and would run twice in some agents",
            f"'git ckpt uninstall {adapter.name}' takes out this worktree's",
        )
    if for_user:
        console.hint("the hooks act only where you have run 'git ckpt enable', or everywhere after 'enable --all'")
    console.hint(*filter(None, [adapter.advice]))
    return outcome


def _is_present(other: Installation, done: Outcome) -> bool:
    """A file that was not asked about may be as broken as it likes."""
    try:
        return other.path != done.path and other.is_present()
    except (CkptError, OSError):
        return False


def _uninstall(adapter: Adapter, repo: Repository | None, for_user: bool, console: Console) -> Outcome:
    """Takes them from the worktree's settings if they are there, and otherwise from the user's."""
    outcome = Installation(adapter, None if for_user else repo).uninstall()
    if not outcome.changed and repo and not for_user and _is_present(own := Installation(adapter, None), outcome):
        outcome = own.uninstall()
    if outcome.changed:
        console.say(f"Removed the hooks for {adapter.title} from {escape(outcome.path)}")
        console.hint("checkpoints are kept; 'git ckpt disable' stops all hooks in a repository")
    else:
        console.say(f"There are no hooks for {adapter.title} in {escape(outcome.path)}")
    return outcome
