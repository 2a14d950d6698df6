"""`difftool`.

The tool is given copies in two private directories. Pointing git at a throwaway object directory, as `diff`
does, is not safe here: an IDE that the tool starts would inherit that, and commit into it.
"""

import os
import tempfile
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.cli import child, context
from git_ckpt.cli.commands.diff import compared
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.errors import UsageError
from git_ckpt.review import patch
from git_ckpt.store.items import Item
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace


class _Shown(NamedTuple):
    name: str
    old: str
    new: str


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
    with child.unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="git-ckpt-") as directory:
        sides = f"{directory}/old", f"{directory}/new"
        with context.workspace(console, lenient=True, follow_hooks=True) as ws, compared(ws, args) as changes:
            shown, root = _copy(ws, console, changes, sides), ws.repo.root
        # The lock is free by now, however long the tool stays open.
        chosen = {"GIT_DIFF_TOOL": args.tool, "GIT_DIFFTOOL_EXTCMD": args.extcmd}
        if args.prompt is not None or args.dir_diff:
            chosen["GIT_DIFFTOOL_PROMPT" if args.prompt and not args.dir_diff else "GIT_DIFFTOOL_NO_PROMPT"] = "true"
        variables = {**os.environ, **{name: value for name, value in chosen.items() if value}}
        for words, more in _calls(args, shown, sides):
            if child.run(console, ["git", "difftool--helper", *words], directory=root, environment=variables | more):
                return FAILED
        return DONE


def _calls(
    args: Namespace, shown: Sequence[_Shown], sides: Sequence[str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Arguments and variables for git's helper. `git difftool` itself takes no plain directories, nor a file's name."""
    if args.dir_diff and shown and not args.extcmd:
        yield list(sides), {"GIT_DIFFTOOL_DIRDIFF": "true"}
        return
    pairs = [_Shown(".", *sides)] if args.dir_diff and shown else shown
    for number, (name, old, new) in enumerate(pairs, 1):
        counts = {"GIT_DIFF_PATH_COUNTER": str(number), "GIT_DIFF_PATH_TOTAL": str(len(pairs))}
        yield [name, old, ".", ".", new, ".", "."], counts


def _copy(ws: Workspace, console: Console, changes: Sequence[Difference], sides: Sequence[str]) -> list[_Shown]:
    """Writes each side's files, read-only since edits would be lost. As in git, a link is a file with its target."""
    shown = []
    for side in sides:
        os.mkdir(side)
    for path, old, new in changes:
        if path.endswith(b"/.git") or not all(item.is_stored or item.is_directory for item in (old, new) if item):
            console.warn(f"{paths.quoted(path)} is not shown: {patch.remark(path, old, new)}")
            continue
        copies = [_write(ws, side, path, item) for side, item in zip(sides, (old, new), strict=True)]
        if set(copies) != {os.devnull}:
            shown.append(_Shown(escape(path), *copies))
    return shown


def _write(ws: Workspace, side: str, path: bytes, item: Item | None) -> str:
    if item is None or item.is_directory:
        return os.devnull
    copy = os.path.join(side, os.fsdecode(b"beyond" + path if paths.is_beyond(path) else path))
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    with open(copy, "xb") as file:
        file.writelines(ws.store.blobs.chunks(item))
        os.fchmod(file.fileno(), 0o400 | item.mode & 0o100)
    return copy
