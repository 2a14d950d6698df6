"""Our refs, under `refs/ckpt/`. Whoever changes one holds the lock of the worktree or the task that has it."""

import fcntl
import math
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git.process import GitError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files

NAMESPACE = "refs/ckpt/"
EXPIRY = (f"gc.{NAMESPACE}*.reflogExpire", f"gc.{NAMESPACE}*.reflogExpireUnreachable")
_DURABLE = ("-c", "core.fsync=reference", "-c", "core.filesRefLockTimeout=500", "-c", "reftable.lockTimeout=5000")
_LOCK_SECONDS, _POLL_SECONDS = 5, 0.01


class Logged(NamedTuple):
    """One entry of a reflog."""

    position: int  # 0 for the newest
    time: int
    commit: str


class Refs:
    def __init__(self, repo: Repository, held_locks: Callable[[], Sequence[int]]) -> None:
        self._repo = repo
        self._held_locks = (
            held_locks  # git inherits them, so that nobody carries on before it has ended if we die first
        )
        self.may_configure = True  # whether `keep_reflogs` may write git's config
        self.changes = 0  # how many times we have changed a ref or a reflog

    def list(self, *prefixes: str) -> dict[str, str]:
        """Ref names below the prefixes, each with its commit."""
        lines = self._repo.git.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return {name: oid for name, _, oid in (line.rpartition(" ") for line in lines.split("\n") if line)}

    def update(self, updates: Sequence[tuple[str, str]], *, logged: bool = False) -> None:
        """Points each ref at its commit, in order. With `logged`, every step is kept in the reflog."""
        if logged:
            self.keep_reflogs()
            for ref in {ref for ref, _ in updates}:
                self._mend_reflog(ref)
        script = "".join(f"start\nupdate {ref} {oid}\nprepare\ncommit\n" for ref, oid in updates)
        options = ["--create-reflog"] if logged else []
        with self._syncing({ref for ref, _ in updates}):
            self._change("update-ref", "--no-deref", "-m", "checkpoint", *options, "--stdin", stdin=script)

    def delete(self, *refs: str) -> None:
        with self._syncing(refs):
            self._change("update-ref", "--no-deref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs))

    @contextmanager
    def _syncing(self, refs: Collection[str]) -> Iterator[None]:
        """Then syncs what has changed of these refs. git syncs at most their content, and never names or reflogs."""
        began = files.clock(self._held_locks()[-1])
        yield
        names = ["packed-refs", "reftable/tables.list", *refs, *(f"logs/{ref}" for ref in refs)]
        directories = [name[:at] for name in names for at, character in enumerate(name) if character == "/"]
        places = [f"{self._repo.common_dir}/{name}" for name in dict.fromkeys([*names, *directories, "."])]
        files.sync_all([place for place in places if files.has_changed_since(place, began)])

    def logged(self, ref: str) -> Sequence[Logged]:
        """A ref's reflog, newest first."""

        def listing(*options: str) -> Iterator[tuple[str, str]]:
            walk = ("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gd", *options, ref, "--")
            for line in self._repo.git.text(*walk, accept=(0, 128)).splitlines():
                yield line.partition(" ")[0], line.rpartition("{")[2][:-1]

        # git names an entry by its position or by its time, never both, and skips one whose commit is missing.
        pairs = zip(listing(), listing("--date=unix"), strict=False)
        return [Logged(int(position), int(time), commit) for (commit, position), (_, time) in pairs]

    def unlog(self, ref: str, is_unwanted: Callable[[Logged], bool], *, effort: float = math.inf) -> None:
        """Removes entries from a reflog, so that git may prune their commits.

        The oldest go in one pass. For each of the others git rewrites the whole reflog: `effort` limits
        the lines so written, and leaves the rest for a later call.
        """
        log = self.logged(ref)
        unwanted = [each for each in log if is_unwanted(each)]
        oldest_kept = min((each.time for each in log if not is_unwanted(each)), default=None)
        if any(oldest_kept is None or each.time < oldest_kept for each in unwanted):
            self._expire(ref, "--expire=all" if oldest_kept is None else f"--expire=@{oldest_kept} +0000")
            log = self.logged(ref)
            unwanted = [each for each in log if is_unwanted(each)]
        positions = [each.position for done, each in enumerate(reversed(unwanted)) if done * len(log) < effort]
        for start in range(0, len(positions), 1000):
            selectors = [f"{ref}@{{{position}}}" for position in positions[start : start + 1000]]
            with self._syncing([ref]):
                self._change("reflog", "delete", "--rewrite", *selectors)

    @property
    def are_files(self) -> bool:
        """Otherwise they are in a reftable."""
        return not os.path.isdir(f"{self._repo.common_dir}/reftable")

    def relog(self, ref: str, replacements: Mapping[str, str | None]) -> None:
        """Replaces commits in a reflog that is a file, or with None removes their lines. No worktree's lock is needed.

        git has no command that replaces a line, and it rewrites the whole file for each that it deletes.
        """
        path = f"{self._repo.common_dir}/logs/{ref}"
        with self._holding_gits_lock(ref):
            lines, previous = [], b"0" * 2 * self._repo.oid_size
            for line in (files.read_if_present(path) or b"").split(b"\n")[:-1]:
                oid, _, rest = line.partition(b" ")[2].partition(b" ")
                if rest and (commit := replacements.get(os.fsdecode(oid), os.fsdecode(oid))):
                    lines.append(b"%s %s %s\n" % (previous, os.fsencode(commit), rest))
                    previous = os.fsencode(commit)
            with suppress(FileNotFoundError):  # the ref has been deleted
                mode = stat.S_IMODE(os.stat(path).st_mode)
                with open(f"{path}.lock", "wb") as draft:
                    draft.writelines(lines)
                    draft.flush()
                    os.fchmod(draft.fileno(), mode)
                    files.flush(draft.fileno())
                os.rename(f"{path}.lock", path)
                files.sync(os.path.dirname(path))
        self.changes += 1

    @contextmanager
    def _holding_gits_lock(self, ref: str) -> Iterator[None]:
        """git changes a ref or its reflog only while it has made this file."""
        path = f"{self._repo.common_dir}/{ref}.lock"
        with open(f"{self._repo.store_dir}/refs-lock", "a+b") as ours:  # on NFS, a shared lock needs reading
            fcntl.flock(ours, fcntl.LOCK_SH)
            give_up_at = time.monotonic() + _LOCK_SECONDS
            while not _create_if_absent(path):
                if time.monotonic() > give_up_at:
                    raise CkptError(f"cannot lock '{ref}', because '{path}' exists", "try again")
                time.sleep(_POLL_SECONDS)
            try:
                yield
            finally:
                files.remove_if_present(f"{self._repo.common_dir}/logs/{ref}.lock")
                os.unlink(path)

    def unlog_broken(self, ref: str) -> None:
        """Removes the reflog entries whose objects git has lost."""
        self._expire(ref, "--expire=never", "--stale-fix")

    def _expire(self, ref: str, *options: str) -> None:
        # Without --rewrite, the next entry would still name a commit as its old value, and so keep it.
        with self._syncing([ref]):
            self._change("reflog", "expire", "--rewrite", "--expire-unreachable=never", *options, ref)

    def keep_reflogs(self) -> None:
        """Plain `git gc` would expire automatic checkpoints after 30 days, whatever our settings say."""
        for key in EXPIRY if self.may_configure else ():
            if self._repo.settings.get(key.lower()) != "never":
                with suppress(GitError):  # a locked or read-only config must not cost a save. The next one retries.
                    self._repo.git.run("config", "--local", key, "never", keep_open=self._held_locks())
                    files.sync_all([f"{self._repo.common_dir}/config"])  # which git has replaced, and not synced
                    self._repo.settings[key.lower()] = "never"

    def _mend_reflog(self, ref: str) -> None:
        """A full disk can leave half a line. git would append to that, and so lose the next entry too."""
        with suppress(FileNotFoundError, NotADirectoryError), open(f"{self._repo.common_dir}/logs/{ref}", "r+b") as log:
            size = log.seek(0, os.SEEK_END)
            start = log.seek(max(size - 4096, 0))
            tail = log.read()
            if not tail.endswith(b"\n"):
                log.truncate(start + tail.rfind(b"\n") + 1)

    def _change(self, *arguments: str, stdin: str = "") -> None:
        try:
            self._run_holding(fcntl.LOCK_SH, arguments, stdin)
        except GitError as error:
            if not _lock_file_in(error):
                raise
            self._run_holding(fcntl.LOCK_EX, arguments, stdin)
        self.changes += 1

    def _run_holding(self, mode: int, arguments: Sequence[str], stdin: str) -> None:
        """Each git of ours that changes a ref shares `refs-lock`. To have it alone shows that no other is running."""
        with open(f"{self._repo.store_dir}/refs-lock", "a+b") as lock:
            fcntl.flock(lock, mode)
            inherited = [*self._held_locks(), lock.fileno()]
            while True:
                try:
                    self._repo.git.run(*_DURABLE, *arguments, stdin=os.fsencode(stdin), keep_open=inherited)
                except GitError as error:
                    # git has already waited for brief holders such as `pack-refs`. So the file's owner has died.
                    stale = _lock_file_in(error) if mode == fcntl.LOCK_EX else None
                    if not stale or not os.path.exists(stale):
                        raise
                    files.remove_if_present(stale)
                else:
                    return


def _create_if_absent(path: str) -> bool:
    os.makedirs(os.path.dirname(path), exist_ok=True)  # `git pack-refs` removes it once it is empty
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    except (FileExistsError, FileNotFoundError):
        return False
    return True


def _lock_file_in(error: GitError) -> str | None:
    """The lock file on one of our refs that stopped git, if one did."""
    found = re.search(rf"Unable to create '(.*/{NAMESPACE}.*\.lock)': File exists", error.stderr, re.DOTALL)
    return found[1] if found else None
