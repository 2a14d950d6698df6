"""A private index and worktree, in which the user's own git converts files: filters, line endings, encodings."""

import os
import shutil
from collections.abc import Iterable

from git_ckpt.git.process import configured, failure, nul_joined
from git_ckpt.git.repository import Repository

_SETTINGS = ("core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false", "core.untrackedCache=false")


class Staging:
    """Use it in a `with`, under the lock. It begins with `tree` in its index, and no file."""

    def __init__(self, repo: Repository, tree: str) -> None:
        self._repo = repo
        self._tree = tree
        self._directory = f"{repo.store_dir}/staging"  # beside the vault, since a git-crypt file is in the clear here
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
        done = self._repo.git.as_user(
            *("-C", root, *configured(*_SETTINGS)),
            *(*arguments, *(() if names is None else ("-z", "--stdin"))),
            stdin=nul_joined(list(names or ())),
            env={"GIT_INDEX_FILE": f"{self._directory}/index", "GIT_WORK_TREE": root},
        )
        if done.returncode:
            raise failure(f"git {arguments[0]} failed, so nothing was changed", done.stderr)
        return os.fsdecode(done.stdout).strip()
