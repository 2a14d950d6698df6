"""Notices that reflogs were expired early, keeps them as they were, and puts their lines back.

git rewrites a reflog under a new inode, so until its next update the spare still has the old one, linked or copied.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from git_ckpt.git.repository import Repository
from git_ckpt.git.state import STASH
from git_ckpt.platform import files
from git_ckpt.spare import mirror, objects
from git_ckpt.spare.directory import Spare

_UNCLAIMED = "unclaimed"  # in place of the number of the checkpoint that found the loss
_GIT_KEEPS = 29 * 86_400  # by default, git gc expires no line that is younger


def _lines(path: str) -> list[bytes]:
    return [line for line in (files.read_if_present(path) or b"").splitlines(keepends=True) if line.count(b" ") > 3]


def _identity(line: bytes) -> bytes:
    """A line without the ref's old value, which expiry may rewrite."""
    return line.partition(b" ")[2]


def _missing_lines(old: str, new: str) -> list[bytes]:
    present = set(map(_identity, _lines(new)))
    return [line for line in _lines(old) if _identity(line) not in present]


def _time_of(line: bytes) -> int:
    seconds = line.partition(b"\t")[0].split()[-2]
    return int(seconds) if seconds.isdigit() else 0


def set_aside_if_expired(repo: Repository, spare: Spare) -> None:
    """Keeps the spare's reflogs for good, if HEAD's has lost lines that git would not have expired by itself."""
    old, new = f"{spare.git}/logs/HEAD", f"{repo.common_dir}/logs/HEAD"
    if mirror.has_only_grown(new, old):
        return
    if any(time.time() - _time_of(line) < _GIT_KEEPS for line in _missing_lines(old, new)):
        mirror.copy_tree(f"{spare.git}/logs", f"{spare.lost_reflogs}/{_UNCLAIMED}", lambda _: False)
        mirror.remove(f"{spare.git}/logs")


def has_unclaimed(spare: Spare) -> bool:
    return os.path.exists(f"{spare.lost_reflogs}/{_UNCLAIMED}")


def claim(spare: Spare, checkpoint: int) -> None:
    with suppress(OSError):
        os.rename(f"{spare.lost_reflogs}/{_UNCLAIMED}", f"{spare.lost_reflogs}/{checkpoint}")


def drop_others(spare: Spare, checkpoints: set[int]) -> None:
    """Drops the lost reflogs that were found at any checkpoint but these."""
    for name in files.names_in(spare.lost_reflogs):
        if name.isdecimal() and int(name) not in checkpoints:
            mirror.remove(f"{spare.lost_reflogs}/{name}")


def _logs_in(top: str) -> Iterator[str]:
    for directory, _, names in os.walk(top):
        yield from (os.path.relpath(f"{directory}/{name}", top) for name in names)


def _commits(line: bytes) -> list[str]:
    return [oid.decode(errors="replace") for oid in line.split(b" ")[:2] if oid.strip(b"0")]


def commits_named(spare: Spare) -> set[str]:
    """By all the lost reflogs, other than our own."""
    logs = (f"{spare.lost_reflogs}/{name}" for name in _logs_in(spare.lost_reflogs) if "/refs/ckpt/" not in name)
    return {oid for log in logs for line in _lines(log) for oid in _commits(line)}


def put_back(repo: Repository, spare: Spare, checkpoint: int) -> bool:
    """Gives each ref that still exists its lost lines again, with their commits. False if they are not kept."""
    top = f"{spare.lost_reflogs}/{checkpoint}"
    refs = {"HEAD", *repo.git.text("for-each-ref", "--format=%(refname)").split("\n")} - {STASH}  # that is git state
    lost = {
        ref: _missing_lines(f"{top}/{ref}", f"{repo.common_dir}/logs/{ref}") for ref in _logs_in(top) if ref in refs
    }
    absent = objects.bring_back(
        repo, spare, {oid for lines in lost.values() for line in lines for oid in _commits(line)}
    )
    for ref, lines in lost.items():
        if lines := [line for line in lines if absent.isdisjoint(_commits(line))]:
            path = f"{repo.common_dir}/logs/{ref}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            draft = f"{repo.own_dir}/git-file"
            with open(draft, "wb") as file:
                file.writelines(sorted([*lines, *_lines(path)], key=_time_of))
            os.rename(draft, path)
    return os.path.isdir(top)
