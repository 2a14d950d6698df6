"""`difftool`.

The tool is given copies in two private directories. Pointing git at a throwaway object directory, as `diff`
does, is not safe here: an IDE that the tool starts would inherit that, and commit into it.
"""

import os
import tempfile
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence

from git_ckpt import patch, paths
from git_ckpt.cli import child, context, forking
from git_ckpt.cli.commands.diff import compared
from git_ckpt.cli.console import DONE, FAILED, Console
from git_ckpt.errors import UsageError
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [CKPT [CKPT]] [<options>] [-- PATH...]"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("old", nargs="?", default="latest", metavar="CKPT", help="by default, latest")
    parser.add_argument("new", nargs="?", metavar="CKPT", help="by default, the workspace")
    parser.add_argument("-d", "--dir-diff", action="store_true", help="start the tool once, on two directories")
    parser.add_argument("-t", "--tool", metavar="TOOL", help="by default, git's diff.tool")
    parser.add_argument("-x", "--extcmd", metavar="COMMAND", help="run this instead, with the two paths")
    parser.add_argument("--prompt", action=BooleanOptionalAction, help="ask before each file")
    parser.add_argument("-y", dest="prompt", action="store_false", default=None, help="the same as --no-prompt")


def run(args: Namespace, console: Console) -> int:
    if args.json:
        raise UsageError("difftool prints no JSON", "'git ckpt diff --json' does")
    with forking.unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="git-ckpt-") as directory:
        sides = f"{directory}/old", f"{directory}/new"
        with context.workspace(console, lenient=True, follow_hooks=True) as ws, compared(ws, args) as changes:
            has_files, root = _copy(ws, console, changes, sides), ws.repo.root
        if not has_files:
            return DONE
        # The lock is free by now, however long the tool stays open.
        if args.dir_diff:  # which `git difftool` refuses for plain directories, but would do like this
            chosen = {"GIT_DIFFTOOL_DIRDIFF": "true", "GIT_DIFF_TOOL": args.tool, "GIT_DIFFTOOL_EXTCMD": args.extcmd}
            variables = {**os.environ, **{name: value for name, value in chosen.items() if value}}
            status = child.run(console, ["git", "difftool--helper", *sides], directory=root, environment=variables)
            return FAILED if status else DONE
        options = [f"--{name}={value}" for name in ("tool", "extcmd") if (value := getattr(args, name))]
        options += [] if args.prompt is None else ["--prompt" if args.prompt else "--no-prompt"]
        status = child.run(console, ["git", "difftool", *options, "--no-index", "--", *sides], directory=root)
        return FAILED if status > 1 else DONE  # 1 only says that there were differences


def _copy(ws: Workspace, console: Console, changes: Sequence[Difference], sides: Sequence[str]) -> bool:
    """Writes each side's files, read-only since edits would be lost. As in git, a link is a file with its target."""
    has_files = False
    for side in sides:
        os.mkdir(side)
    for path, old, new in changes:
        if path.endswith(b"/.git") or not all(item.is_stored or item.is_directory for item in (old, new) if item):
            console.warn(f"{paths.quoted(path)} is not shown: {patch.remark(path, old, new)}")
            continue
        for side, item in zip(sides, (old, new), strict=True):
            if item and not item.is_directory:
                copy = os.path.join(os.fsencode(side), b"beyond" + path if paths.is_beyond(path) else path)
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                with open(copy, "xb") as file:
                    file.writelines(ws.chunks(item))
                    os.fchmod(file.fileno(), 0o400 | item.mode & 0o100)
                has_files = True
    return has_files
