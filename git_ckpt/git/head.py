"""Reads and moves HEAD, and reads the HEAD of a repository that is nested in the workspace."""

import os
from typing import NamedTuple

from git_ckpt.git.process import Git, GitError, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_REFLOG_MESSAGE = "ckpt: restore"


class Head(NamedTuple):
    commit: str | None  # None while the branch is unborn
    branch: str | None  # a full ref name; None when detached

    def describe(self) -> str:
        if self == NO_HEAD:
            return "nowhere"
        branch = self.branch.removeprefix("refs/heads/") if self.branch else "detached"
        return f"{branch} at {self.commit[:7]}" if self.commit else f"{branch}, with no commit"

    def matches(self, other: "Head") -> bool:
        """Like `==`, but either commit may be abbreviated, as a nested repository's is in a state of format 1."""
        short, long = sorted((self.commit or "", other.commit or ""), key=len)
        return self.branch == other.branch and long.startswith(short) and bool(short) == bool(long)


NO_HEAD = Head(None, None)  # of a nested repository that git cannot read


def read_head(git: Git) -> Head:
    try:
        # With the warning on, a stray tag named HEAD would make git print no name, as if it were detached.
        arguments = ("-c", "core.warnAmbiguousRefs=false", "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")
        commit, name = git.text(*arguments).split("\n")[:2]
    except GitError:
        return Head(None, git.text("symbolic-ref", "HEAD"))
    return Head(commit, name if name.startswith("refs/") else None)


def ref_files(git_dir: str, common_dir: str, *refs: str | None) -> list[str]:
    """One of these changes whenever HEAD or one of `refs` moves, under either ref backend."""
    own = [f"{git_dir}/{name}" for name in ("HEAD", "reftable/tables.list")]
    shared = [f"{common_dir}/{name}" for name in ("packed-refs", "reftable/tables.list", *refs) if name]
    return own + shared


def ref_signature(git_dir: str, common_dir: str, *refs: str | None) -> list[files.Signature]:
    return list(map(files.cache_key, ref_files(git_dir, common_dir, *refs)))


def read_operation(repo: Repository) -> str:
    """The merge, rebase or the like in progress, as its name and the ids that identify it. Empty if none is."""
    for marker, name in _OPERATIONS.items():
        path = f"{repo.git_dir}/{marker}"
        if os.access(path, os.F_OK):
            path = path.removesuffix("/applying")
            parts = [f"{path}/{part}" for part in ("onto", "msgnum", "next")] if os.path.isdir(path) else [path]
            identity = b" ".join(files.read_if_present(part) or b"" for part in parts)
            return " ".join([name, *os.fsdecode(identity).split()])
    return ""


def resolve(git: Git, name: str) -> str | None:
    return git.text("rev-parse", "-q", "--verify", name, accept=(0, 1)) or None


def checked_out_branches(git: Git) -> set[str]:
    """The branch of every worktree."""
    lines = git.text("worktree", "list", "--porcelain").split("\n")
    return {line.removeprefix("branch ") for line in lines if line.startswith("branch ")}


def is_checked_out(git: Git, branch: str) -> bool:
    return branch in checked_out_branches(git)


def move_head(git: Git, goal: Head) -> None:
    """Points HEAD, and the branch that it names, at the goal. Safe to repeat after a crash."""
    if goal.branch is None:
        git.run("update-ref", "-m", _REFLOG_MESSAGE, "--no-deref", "HEAD", str(goal.commit))
        return
    commit = resolve(git, goal.branch)
    if commit and goal.commit is None:
        git.run("update-ref", "-d", goal.branch)
    elif goal.commit and commit != goal.commit:
        git.run("update-ref", "-m", _REFLOG_MESSAGE, goal.branch, goal.commit)
    if read_head(git).branch != goal.branch:
        git.run("symbolic-ref", "-m", _REFLOG_MESSAGE, "HEAD", goal.branch)


def pointed_at(pointer: bytes) -> str:
    """The git directory that a `.git` file's content names. It may be relative to the file's directory."""
    return os.fsdecode(pointer.partition(b"\n")[0].replace(b"\0", b"")).removeprefix("gitdir: ").strip()


def git_dir_in(directory: str) -> str:
    """The git directory of a worktree: its `.git`, or where that points if it is a file."""
    place = f"{directory}/.git"
    pointer = _first_line(place) if os.path.isfile(place) else ""
    return os.path.join(directory, pointed_at(os.fsencode(pointer))) if pointer else place


class NestedRepository:
    """A submodule or other repository inside the workspace. It is only ever read."""

    def __init__(self, directory: str) -> None:
        self._git_dir = git_dir_in(directory)
        self._git = Git(directory, {"GIT_DIR": self._git_dir, "GIT_WORK_TREE": directory})

    def head_files(self) -> list[str]:
        common_dir = os.path.join(self._git_dir, _first_line(f"{self._git_dir}/commondir"))
        branch = _first_line(f"{self._git_dir}/HEAD").partition("ref: ")[2]
        return ref_files(self._git_dir, common_dir, branch)

    def signature(self) -> list[files.Signature]:
        return list(map(files.cache_key, self.head_files()))

    def head(self) -> Head:
        try:
            return read_head(self._git)
        except GitError:
            return NO_HEAD

    def tracked(self) -> list[bytes]:
        return nul_split(self._git.run("ls-files", "-z", accept=(0, 128)))


def head_in(git_dir: str) -> Head:
    """The HEAD of a git directory whose worktree is not there."""
    try:
        return read_head(Git("/", {"GIT_DIR": git_dir, "GIT_WORK_TREE": "/"}))
    except GitError:
        return NO_HEAD


def _first_line(path: str) -> str:
    """Empty if the file cannot be read. It never blocks, even on a FIFO."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fsdecode(os.read(fd, 4096).partition(b"\n")[0].replace(b"\0", b"")).strip()
        finally:
            os.close(fd)
    except OSError:
        return ""
