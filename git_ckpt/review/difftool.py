"""Prepares a comparison for git's configured diff tool.

The tool is given copies in two private directories. Pointing git at a throwaway object directory, as `diff`
does, is not safe here: an IDE that the tool starts would inherit that, and commit into it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.escaping import escape
from git_ckpt.review import patch
from git_ckpt.store.items import Item
from git_ckpt.store.manifest import Difference
from git_ckpt.store.store import Blobs

# `git difftool` itself takes neither plain directories nor a name to show for a file, but its helper does.
_HELPER = ("git", "difftool--helper")


class Options(NamedTuple):
    """As `git difftool` has them."""

    dir_diff: bool
    tool: str | None
    extcmd: str | None
    prompt: bool | None


class Pair(NamedTuple):
    name: str  # for the tool to show
    old: str
    new: str


def _sides(directory: str) -> tuple[str, str]:
    return f"{directory}/old", f"{directory}/new"


def copy(blobs: Blobs, changes: Sequence[Difference], directory: str, warn: Callable[[str], None]) -> list[Pair]:
    """Writes both versions of each file into `directory`, read-only since edits would be lost."""
    old_side, new_side = _sides(directory)
    os.mkdir(old_side)
    os.mkdir(new_side)
    pairs = []
    for path, old, new in changes:
        if path.endswith(b"/.git") or not all(item.is_stored or item.is_directory for item in (old, new) if item):
            warn(f"{paths.quoted(path)} is not shown: {patch.remark(path, old, new)}")
            continue
        pair = Pair(escape(path), _write(blobs, old_side, path, old), _write(blobs, new_side, path, new))
        if pair.old != os.devnull or pair.new != os.devnull:
            pairs.append(pair)
    return pairs


def _write(blobs: Blobs, side: str, path: bytes, item: Item | None) -> str:
    """As in git, a symlink becomes a file that holds its target."""
    if item is None or item.is_directory:
        return os.devnull
    place = os.path.join(side, os.fsdecode(b"beyond" + path if paths.is_beyond(path) else path))
    os.makedirs(os.path.dirname(place), exist_ok=True)
    with open(place, "xb") as file:
        file.writelines(blobs.chunks(item))
        os.fchmod(file.fileno(), 0o400 | item.mode & 0o100)
    return place


def commands(pairs: Sequence[Pair], directory: str, options: Options) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The commands to run in turn, each with the environment variables to add."""
    if not pairs:
        return
    chosen = {"GIT_DIFF_TOOL": options.tool, "GIT_DIFFTOOL_EXTCMD": options.extcmd}
    variables = {name: value for name, value in chosen.items() if value}
    if options.dir_diff or options.prompt is False:
        variables["GIT_DIFFTOOL_NO_PROMPT"] = "true"
    elif options.prompt:
        variables["GIT_DIFFTOOL_PROMPT"] = "true"

    if options.dir_diff and not options.extcmd:
        yield [*_HELPER, *_sides(directory)], {**variables, "GIT_DIFFTOOL_DIRDIFF": "true"}
        return
    if options.dir_diff:
        pairs = [Pair(".", *_sides(directory))]
    for number, (name, old, new) in enumerate(pairs, 1):
        counts = {"GIT_DIFF_PATH_COUNTER": str(number), "GIT_DIFF_PATH_TOTAL": str(len(pairs))}
        yield [*_HELPER, name, old, ".", ".", new, ".", "."], {**variables, **counts}
