"""A private index and worktree, in which the user's own git converts files: filters, line endings, encodings."""

import os
import shutil
from collections.abc import Iterable

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.process import configured, nul_joined
from git_ckpt.store.items import Item, Kind
from git_ckpt.workspace import Workspace

_SETTINGS = ("core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false", "core.untrackedCache=false")


def failure(what: str, stderr: bytes) -> CkptError:
    """An error that has, as hints, what the user's git said."""
    lines = (line.strip().removeprefix("fatal: ").removeprefix("error: ") for line in os.fsdecode(stderr).splitlines())
    return CkptError(what, *[line for line in lines if line and not line.startswith("hint:")][-10:])


class Staging:
    """Use it in a `with`, under the lock. It begins with `tree` in its index, and no file."""

    def __init__(self, ws: Workspace, tree: str) -> None:
        self._ws = ws
        self._tree = tree
        self._directory = f"{ws.store_dir}/staging"  # beside the vault, since a git-crypt file is in the clear here
        self.root = os.fsencode(f"{self._directory}/files")

    def __enter__(self) -> "Staging":
        self.__exit__()  # a killed process may have left one
        try:
            os.makedirs(self.root)
            self.git("read-tree", self._tree)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def git(self, *arguments: str, names: Iterable[bytes] | None = None) -> str:
        root = os.fsdecode(self.root)
        done = self._ws.repo.git.as_user(
            *("-C", root, *configured(*_SETTINGS)),
            *(*arguments, *(() if names is None else ("-z", "--stdin"))),
            stdin=nul_joined(list(names or ())),
            env={"GIT_INDEX_FILE": f"{self._directory}/index", "GIT_WORK_TREE": root},
        )
        if done.returncode:
            raise failure(f"git {arguments[0]} failed, so nothing was changed", done.stderr)
        return os.fsdecode(done.stdout).strip()

    def write(self, path: bytes, item: Item) -> None:
        """The paths come from one manifest, so none leads through a link that another has made."""
        os.makedirs(os.path.join(self.root, paths.parent(path)), exist_ok=True)
        place = os.path.join(self.root, path)
        if item.kind == Kind.SYMLINK:
            os.symlink(self._ws.blobs.read(item), place)
            return
        with open(place, "xb") as file:
            file.writelines(self._ws.blobs.chunks(item))
            os.fchmod(file.fileno(), item.mode & 0o777 | 0o600)
