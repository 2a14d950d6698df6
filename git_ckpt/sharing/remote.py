"""A git remote, reached by the user's own git: its transport, credentials and hooks."""

import os
import re
from collections.abc import Mapping
from functools import cached_property

from git_ckpt.errors import CkptError
from git_ckpt.git import branches
from git_ckpt.git.process import failure
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.store.commits import REMOTES
from git_ckpt.store.store import Store

SAVED, TASKS, HANDOFFS = SHARED = "saved", "tasks", "handoffs"  # all that ever travels, below `refs/ckpt/`


class Remote:
    """Refs are named here by their part after `refs/ckpt/`. No lock is held while the network is waited for."""

    def __init__(self, repo: Repository, store: Store, given: str, directory: str) -> None:
        self._repo = repo
        self._store = store
        self.name = given  # in messages and in our refs
        self._address = given  # for git
        self._shown_as = given  # in errors; a URL may hold a password, so it is never shown
        if not self._is_configured(given):
            self._address = _url_or_path(given, directory)
            last_part = re.split("[/:]", self._address.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
            self._shown_as = branches.slug(last_part)
            self.name = f"{self._shown_as}-url" if self._is_configured(self._shown_as) else self._shown_as
        self.prefix = f"{REMOTES}{self.name}/"

    def _is_configured(self, name: str) -> bool:
        return f"remote.{name}.url" in self._repo.settings

    def _git(self, failure_message: str, *arguments: str) -> bytes:
        done = self._repo.git.as_user(*arguments)
        if done.returncode:
            rejections = [line.rpartition(b"\t")[2] for line in done.stdout.splitlines() if line.startswith(b"!")]
            raise failure(failure_message, b"\n".join([done.stderr, *dict.fromkeys(rejections)]))
        return done.stdout

    @cached_property
    def refs(self) -> dict[str, str]:
        """The refs that the remote has now, at the address that a push goes to."""
        address = self._repo.settings.get(f"remote.{self._address}.pushurl", self._address)
        listing = self._git(f"cannot reach '{self._shown_as}'", "ls-remote", "--refs", "--", address, f"{NAMESPACE}*")
        pairs = (line.split("\t", 1) for line in os.fsdecode(listing).split("\n") if "\t" in line)
        return {ref[len(NAMESPACE) :]: oid for oid, ref in pairs if ref.startswith(NAMESPACE)}

    def known(self) -> dict[str, str]:
        """The refs that the remote had at the last fetch or push."""
        refs = {ref[len(self.prefix) :]: oid for ref, oid in self._store.refs.list(self.prefix).items()}
        return {ref: oid for ref, oid in refs.items() if ref.partition("/")[0] in SHARED}

    def push(self, updates: Mapping[str, str | None]) -> None:
        """Sets or deletes refs, all or none, and only if each is still as `refs` saw it."""
        leases = [f"--force-with-lease={NAMESPACE}{ref}:{self.refs.get(ref, '')}" for ref in updates]
        specs = [f"{commit or ''}:{NAMESPACE}{ref}" for ref, commit in updates.items()]
        settings = ["-c", f"remote.{self.name}.mirror=false"]
        options = ["--porcelain", "--no-follow-tags", "--recurse-submodules=no", *leases, "--", self._address, *specs]
        try:
            self._git(
                f"'{self._shown_as}' refused the push, so nothing was shared", *settings, "push", "--atomic", *options
            )
        except CkptError as error:
            if not any("support --atomic" in hint for hint in error.hints):
                raise
            self._git(f"'{self._shown_as}' refused some or all of the push", *settings, "push", *options)
        with self._store.locked():
            self._store.refs.update([(self.prefix + ref, commit) for ref, commit in updates.items() if commit])
            self._store.refs.delete(*(self.prefix + ref for ref, commit in updates.items() if not commit))

    def fetch(self, *, prune: bool) -> None:
        # The user's settings must not make this touch a tag, a branch or FETCH_HEAD.
        options = ["--no-tags", "--no-prune-tags", "--refmap=", "--no-write-fetch-head", "--no-recurse-submodules"]
        options += ["--quiet", "--no-auto-gc", "--prune" if prune else "--no-prune"]
        specs = [f"+{NAMESPACE}{kind}/*:{self.prefix}{kind}/*" for kind in SHARED]
        self._git(f"cannot fetch from '{self._shown_as}'", "fetch", *options, "--", self._address, *specs)


def _url_or_path(given: str, directory: str) -> str:
    path = os.path.abspath(os.path.join(directory, given))
    is_path = bool(given) and os.path.exists(path)
    if given.startswith("-") or not (is_path or ":" in given):
        raise CkptError(f"no such remote '{given}'", "'git remote -v' lists them; a URL or a path works too")
    return path if is_path else given
