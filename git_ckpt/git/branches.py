"""The new branches that `promote` and `fork` make."""

import re
from itertools import count

from git_ckpt.errors import CkptError
from git_ckpt.git import head
from git_ckpt.git.repository import Repository

HEADS = "refs/heads/"


def slug(label: str) -> str:
    """A checkpoint's label as part of the name of a branch or a directory."""
    return re.sub(r"[^\w-]+", "-", re.sub(r"^(.*)\^$", r"before-\1", label)).strip("-")[:60] or "checkpoint"


def checked(repo: Repository, name: str) -> str:
    """The ref of a branch name that git accepts."""
    ref = HEADS + name
    if (
        name in ("HEAD", "@")
        or name.startswith("-")
        or (repo.git.text("check-ref-format", "--normalize", ref, accept=(0, 1)) != ref)
    ):
        raise CkptError(f"'{name}' is not a valid branch name")
    return ref


def is_taken(repo: Repository, ref: str) -> bool:
    """Whether the branch exists, has branches below its name, or is checked out with no commit yet."""
    return bool(repo.git.text("for-each-ref", "--count=1", ref)) or head.is_checked_out(repo.git, ref)


def new(repo: Repository, name: str | None, default: str) -> str:
    """The ref of a branch that does not exist yet. A default that is taken gets a number."""
    if name is None:
        refs = (HEADS + default + (f"-{number}" if number > 1 else "") for number in count(1))
        return next(ref for ref in refs if not is_taken(repo, ref))
    if is_taken(repo, ref := checked(repo, name)):
        raise CkptError(f"a branch named '{name}' already exists", "choose another name with -b")
    return ref


def point(repo: Repository, ref: str, commit: str, old: str | None, reason: str) -> None:
    """Fails if the branch is not at `old`, which is None for one that does not exist."""
    repo.git.run("update-ref", "-m", f"ckpt: {reason}", ref, commit, old or "")
