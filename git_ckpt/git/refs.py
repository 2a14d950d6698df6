"""Our refs, under `refs/ckpt/`. Whoever changes them holds the repository's lock."""

import os
import re
from collections.abc import Sequence

from git_ckpt import files
from git_ckpt.git.process import GitError
from git_ckpt.git.repository import Repository

NAMESPACE = "refs/ckpt/"
_EXPIRY = (f"gc.{NAMESPACE}*.reflogExpire", f"gc.{NAMESPACE}*.reflogExpireUnreachable")
_DURABLE = ("-c", "core.fsync=reference", "-c", "core.filesRefLockTimeout=500", "-c", "reftable.lockTimeout=5000")


class Refs:
    def __init__(self, repo: Repository, lock_fd: int) -> None:
        self._repo = repo
        # git inherits our lock, so that nobody mistakes its lock files for stale ones if we die first.
        self._lock = (lock_fd,)

    def list(self, *prefixes: str) -> dict[str, str]:
        """Ref names below the prefixes, each with its commit."""
        lines = self._repo.git.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return {name: oid for name, _, oid in (line.rpartition(" ") for line in lines.split("\n") if line)}

    def update(self, updates: Sequence[tuple[str, str]], *, logged: bool = False) -> None:
        """Points each ref at its commit, in order. With `logged`, every step is kept in the reflog."""
        if logged:
            self._keep_reflogs()
        script = "".join(f"start\nupdate {ref} {oid}\nprepare\ncommit\n" for ref, oid in updates)
        options = ["--create-reflog"] if logged else []
        self._change("update-ref", "--no-deref", "-m", "checkpoint", *options, "--stdin", stdin=script)

    def delete(self, *refs: str) -> None:
        self._change("update-ref", "--no-deref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs))

    def logged(self, ref: str) -> Sequence[str]:
        """The commits on a ref's reflog, newest first."""
        return self._repo.git.text("rev-list", "--walk-reflogs", ref, "--", accept=(0, 128)).split()

    def unlog(self, ref: str, commit: str) -> None:
        """Takes a commit off a reflog."""
        positions = [position for position, each in enumerate(self.logged(ref)) if each == commit]
        if positions:
            self._change("reflog", "delete", *(f"{ref}@{{{each}}}" for each in reversed(positions)))

    def expire(self, ref: str, before: float) -> None:
        """Takes everything logged before a time off a reflog."""
        if self.list(ref):
            self._change("reflog", "expire", f"--expire=@{int(before)} +0000", "--expire-unreachable=never", ref)

    def _keep_reflogs(self) -> None:
        """Plain `git gc` would expire automatic checkpoints after 30 days, whatever our settings say."""
        for key in _EXPIRY:
            if self._repo.settings.get(key.lower()) != "never":
                self._repo.git.run("config", "--local", key, "never", keep_open=self._lock)
                self._repo.settings[key.lower()] = "never"

    def _change(self, *arguments: str, stdin: str = "") -> None:
        while True:
            try:
                self._repo.git.run(*_DURABLE, *arguments, stdin=os.fsencode(stdin), keep_open=self._lock)
            except GitError as error:
                # git has waited out anyone who was only passing, such as `pack-refs`, and we hold
                # the lock that all our writers take. So a lock file on a ref of ours is a dead one's.
                stale = re.search(rf"'(.*/{NAMESPACE}.*\.lock)': File exists", error.stderr, re.DOTALL)
                if not stale or not os.path.exists(stale[1]):
                    raise
                files.remove_if_present(stale[1])
            else:
                return
