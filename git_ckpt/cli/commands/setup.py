"""`enable`, `disable`, `install`, `uninstall` and `daemon`."""

import os
from argparse import BooleanOptionalAction, Namespace

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import count, not_stored_lines, summary
from git_ckpt.platform.installation import RC_LINES


def configure(parser: Parser, command: str) -> None:
    if command in ("enable", "disable"):
        parser.add_argument(
            "--all", "--global", action="store_true", help="every repository that has made no choice of its own"
        )
    if command == "enable":
        parser.add_argument("--force", action="store_true", help="even if the workspace is your home directory")
        parser.add_argument("--shadow", action="store_true", help="in a plain directory, and leave nothing in it")
    if command in ("install", "uninstall"):
        names = [*api.agents(), *api.editors()]
        parser.add_argument("agent", choices=names, metavar="AGENT|EDITOR", help=", ".join(names))
        parser.add_argument("--user", action="store_true", help="your settings for all projects, not this worktree's")
        ways = parser.exclusive_group()
        ways.add_argument("--program", metavar="COMMAND", help="for vscode, the editor; by default, each one on PATH")
    if command == "install":
        ways.add_argument("--vsix", metavar="FILE", help="for vscode, write the package; by default, install it")
        parser.add_argument(
            "--observe", action=BooleanOptionalAction, help="have the agent's shell commands run under the observer"
        )
        parser.add_argument(
            "--mcp", action="store_true", help="also give the agent our MCP server, to undo its own calls"
        )
    if command == "daemon":
        parser.add_argument(
            "action", choices=("status", "stop"), metavar="status|stop", help="the next hook starts it again"
        )


def run(args: Namespace, console: Console) -> int:
    commands = {"enable": _enable, "disable": _disable, "install": _install, "uninstall": _uninstall, "daemon": _daemon}
    with context.open_workspace(console) as workspace:
        result = commands[args.command](workspace, args, console)
    if args.json:
        console.json(result)
    return DONE


def _enable(workspace: api.Workspace, args: Namespace, console: Console) -> api.Result:
    result = workspace.enable(all=args.all, force=args.force, shadow=args.shadow)
    if args.all:
        console.say("Hooks are on in every repository that has made no choice of its own.")
    if result.contents:
        _show_first_checkpoint(console, workspace.root, result.contents)
    line, file = RC_LINES.get(os.path.basename(os.environ.get("SHELL", "")), RC_LINES["bash"])
    console.hint(f"typed commands are journaled once you have the line {line} in {file}")
    return result


def _show_first_checkpoint(console: Console, root: str, contents: api.Contents) -> None:
    console.say(f"Hooks are on in {escape(root)}: {summary(contents)}", *not_stored_lines(contents))


def _disable(workspace: api.Workspace, args: Namespace, console: Console) -> api.Result:
    result = workspace.disable(all=args.all)
    if args.all:
        console.say("Hooks are off in every repository that has made no choice of its own.")
    else:
        console.say(f"Hooks are off in {escape(workspace.root)}. Its checkpoints are kept.")
    return result


def _install(workspace: api.Workspace, args: Namespace, console: Console) -> api.Result:
    result = workspace.install(
        args.agent, user=args.user, observe=args.observe, mcp=args.mcp, program=args.program, vsix=args.vsix
    )
    verb = "Installed" if result.changed else "Already installed:"
    if args.vsix:
        console.say(f"Wrote the extension to {escape(result.path)}")
    elif args.agent == "vscode":
        console.say(f"{verb} the extension for {escape(result.title)}")
    else:
        console.say(f"{verb} the hooks for {result.title} in {escape(result.path)}")
    if result.mcp:
        verb = "Registered" if result.mcp.changed else "Already registered:"
        console.say(f"{verb} the MCP server in {escape(result.mcp.path)}")
    if result.observed:
        console.say("Its shell commands run under the observer, from its next start.")
    if result.contents:
        _show_first_checkpoint(console, workspace.root, result.contents)
    if args.user or (args.agent in api.editors() and not result.enabled):
        console.hint("the hooks act only where you have run 'git ckpt enable', or everywhere after 'enable --all'")
    elif result.is_usually_shared and not result.shared:
        console.say(f"{result.title} has no project file that is not shared with teammates, but git ignores this one.")
    if result.advice:
        console.hint(result.advice)
    return result


def _uninstall(workspace: api.Workspace, args: Namespace, console: Console) -> api.Result:
    result = workspace.uninstall(args.agent, user=args.user, program=args.program)
    if args.agent == "vscode":
        outcome = "Removed the extension from" if result.changed else "The extension is not installed in"
        console.say(f"{outcome} {escape(result.title)}")
    elif result.changed:
        console.say(f"Removed the hooks for {result.title} from {escape(result.path)}")
        console.hint("checkpoints are kept; 'git ckpt disable' stops all hooks in a repository")
    else:
        console.say(f"There are no hooks for {result.title} in {escape(result.path)}")
    if result.mcp:
        console.say(f"Removed the MCP server from {escape(result.mcp.path)}")
    return result


def _daemon(workspace: api.Workspace, args: Namespace, console: Console) -> api.Result:
    if args.action == "stop":
        result = workspace.daemon_stop()
        console.say(f"Stopped the daemon (pid {result.stopped})." if result.stopped else "No daemon is running.")
        return result
    status = workspace.daemon_status()
    if not status.running:
        console.say("No daemon is running. The next hook starts one.")
    elif status.scans_because:
        how = f"scans in full at each hook, because {status.scans_because}"
        console.say(f"The daemon is running (pid {status.pid}), and {how}.")
    else:
        console.say(f"The daemon is running (pid {status.pid}), and watches {count(status.watches or 0, 'directory')}.")
    return status
