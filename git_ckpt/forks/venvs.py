"""Makes a copy of a Python virtual environment work in its new place.

Its scripts, its activate scripts and its editable installs hold absolute paths. Left as they are, they would run the
original's Python, import the original's code, and install into the original.
"""

import ast
import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.forks import respelling
from git_ckpt.forks.respelling import Moves
from git_ckpt.platform import files
from git_ckpt.sizes import MIB
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.manifest import Manifests, below
from git_ckpt.store.store import Store

CONFIG = b"pyvenv.cfg"
_LARGEST_SCRIPT = 4 * MIB
_NOT_ENTERED = (b".git", b"node_modules")
_IN_DIST_INFO = (b"direct_url.json", b"RECORD")


def with_paths(manifests: Manifests, directory: bytes, item: Item) -> Iterator[tuple[bytes, Item]]:
    """The files and links of an environment in which installers write paths. Installed packages are not read."""
    name = paths.split(directory)[1]
    for each_name, each in manifests.node(item.hash).items():
        path = paths.join(directory, each_name)
        if not each.is_directory:
            if each_name in _IN_DIST_INFO or not name.endswith(b".dist-info"):
                yield path, each
        elif each_name not in _NOT_ENTERED and (name != b"site-packages" or each_name.endswith(b".dist-info")):
            yield from with_paths(manifests, path, each)


def moved_content(store: Store, path: bytes, item: Item, moves: Moves) -> bytes | None:
    """What a file or link of an environment must hold in its new place. None if that is what it holds."""
    if not item.is_stored or item.is_directory or item.size > _LARGEST_SCRIPT:
        return None
    old = store.blobs.read(item)
    if item.kind == Kind.SYMLINK:
        new = os.fsencode(respelling.moved(os.fsdecode(old), moves))
    else:
        new = respelling.respelled(paths.split(path)[1], old, moves)
    return None if new == old else new


def moves_for(store: Store, directory: bytes, item: Item, old_root: str, new_root: str) -> Moves:
    """An environment may have been made in yet another place, if the project was moved or copied since."""

    def text_of(path: bytes) -> str:
        found = store.manifests.lookup(below(item), path)
        return paths.as_text(store.blobs.read(found)) if found and found.kind == Kind.FILE and found.is_stored else ""

    moves, suffix = {old_root: new_root}, "/" + os.fsdecode(directory)
    if made_at := _place_in(text_of(b"bin/activate")):
        moves[made_at] = new_root + suffix
        made_in = made_at.removesuffix(suffix)
        # An environment that was copied from `~/.venv` must go on using the Python in `~/.pyenv`.
        base_python = re.search(r"(?m)^home = (.*)", text_of(CONFIG))
        if made_in not in ("", made_at) and base_python and not files.is_within(base_python[1], made_in):
            moves[made_in] = new_root
    return moves


def _place_in(activate: str) -> str | None:
    for value in re.findall(r"(?m)^\s*(?:export )?VIRTUAL_ENV=(['\"]?/.*)", activate):
        with suppress(ValueError):
            return shlex.split(value)[0]
    return None


def editable_sources(environment: str) -> Iterator[str]:
    """The directories from which an environment on disk imports what is installed in it as editable."""
    for path in sorted(glob.glob(f"{glob.escape(environment)}/lib/*/site-packages/*")):
        if path.endswith(".pth"):
            yield from map(os.fsdecode, re.findall(rb"(?m)^/.*", files.read_if_present(path) or b""))
        elif re.fullmatch(r"__editable__.*_finder\.py", os.path.basename(path)):
            mapping = re.search(rb"(?m)^MAPPING\b.*?= (\{.*\})$", files.read_if_present(path) or b"")
            yield from map(os.path.dirname, ast.literal_eval(mapping[1].decode()).values() if mapping else ())
