"""How checkpoints appear in git: the names of our refs, and the messages and trailers of our commits."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.errors import NewerFormatError
from git_ckpt.git.objects import Commit
from git_ckpt.git.refs import NAMESPACE

if TYPE_CHECKING:
    from git_ckpt.git.head import Head

FORMAT = 1
MAIN = "main"  # the id of the main worktree's workspace
REMOTES = f"{NAMESPACE}remotes/"
TASKS = f"{NAMESPACE}tasks/"
HANDOFFS = f"{NAMESPACE}handoffs/"


class Saved(NamedTuple):
    """An explicit save, as its ref and its commit describe it."""

    id: int | None  # its entry
    name: str | None
    ref: str
    commit: str
    time: float
    message: str


def _prefix(workspace: str) -> str:
    return NAMESPACE if workspace == MAIN else f"{NAMESPACE}worktrees/{workspace}/"


def auto_ref(workspace: str) -> str:
    return f"{_prefix(workspace)}auto"


def saved_ref(workspace: str, name: object = "") -> str:
    """With no name, the prefix of all the workspace's saved refs."""
    return f"{_prefix(workspace)}saved/{name}"


def owner_of(ref: str) -> tuple[str, str | None] | None:
    """The workspace of an automatic or saved checkpoint's ref, and the saved name. None for any other ref."""
    match = re.fullmatch(rf"{NAMESPACE}(?:worktrees/([\w-]+)/)?(?:auto|saved/([^/]+))", ref, re.ASCII)
    return (match[1] or MAIN, match[2]) if match else None


def is_auto_ref(ref: str) -> bool:
    owner = owner_of(ref)
    return owner is not None and owner[1] is None


def is_saved_ref(ref: str) -> bool:
    return owner_of(ref) is not None and not is_auto_ref(ref)


def commit_message(subject: str, head: "Head", trailers: Mapping[str, object]) -> str:
    trailers = {"Format": FORMAT, "Branch": head.branch or "(detached)", **trailers}
    return f"{subject.strip()}\n\n" + "".join(f"Ckpt-{key}: {value}\n" for key, value in trailers.items())


def subject_of(commit: Commit) -> str:
    """All of its message but the trailers."""
    return commit.message.rstrip("\n").rpartition("\n\n")[0]


def state_hash(commit: Commit) -> bytes | None:
    """The hash of the state that a commit stands for. None if it is no checkpoint."""
    version = commit.trailer("Format") or ""
    hash = commit.trailer("Manifest") or ""
    if version.isdecimal() and int(version) > FORMAT:
        raise NewerFormatError(f"checkpoint {commit.oid[:7]}", version)
    try:
        return bytes.fromhex(hash) if version and len(hash) == 64 else None
    except ValueError:
        return None


def default_subject(name: str | None, entry: int | None) -> str:
    return f"checkpoint {name or entry}"


def describe(ref: str, commit: Commit) -> Saved:
    number = commit.trailer("Entry") or ""
    entry = int(number) if number.isdecimal() else None
    last_part = ref.rpartition("/")[2]
    name = None if last_part.isdecimal() else last_part
    subject = subject_of(commit)
    message = "" if subject == default_subject(name, entry) else subject
    return Saved(entry, name, ref, commit.oid, commit.time, message)
