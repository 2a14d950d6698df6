"""How a hook that got no checkpoint, or no entry, comes to be in the journal all the same."""

import os
import time

from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

_MISSED = "missed"  # a fact: the signature of the last marker of a missed checkpoint that got its entry
_OWED, _PAID = b"1", b"0"


def _marker(worktree: Worktree) -> str:
    """A hook that gets no checkpoint leaves this empty file, which is all that it can be sure to manage."""
    return f"{worktree.own_dir}/missed"


def is_marked(worktree: Worktree) -> bool:
    return os.access(_marker(worktree), os.F_OK)


def was_missed_since(worktree: Worktree, journal: Journal, when: int) -> bool:
    """Whether a hook may have given up waiting since a time on the file system's clock."""
    last_admitted = journal.facts.get(_MISSED)
    return is_marked(worktree) or bool(last_admitted and last_admitted[-1] >= when)


def _owed_file(worktree: Worktree) -> str:
    return f"{worktree.own_dir}/entry-owed"


def set_entry_owed(worktree: Worktree, is_owed: bool) -> None:
    """Says whether a hook has its answer while its entry is not committed. The caller holds the lock all that time.

    The file is never removed: the command is running by then, and one that walks the project would trip over that.
    """
    fd = files.open_private(_owed_file(worktree), os.O_WRONLY | os.O_CREAT)
    try:
        os.write(fd, _OWED if is_owed else _PAID)
    finally:
        os.close(fd)


def admit(worktree: Worktree, store: Store, journal: Journal, checkpoint: Checkpoint) -> None:
    """Adds an entry for a hook that got no checkpoint, or whose daemon died while it owed an entry."""
    marker = _marker(worktree)
    if not store.is_preview and files.read_if_present(_owed_file(worktree)) == _OWED:
        with open(marker, "wb", opener=files.open_private):
            set_entry_owed(worktree, False)
    signature = files.signature(marker)
    if not signature:
        return
    if journal.facts.get(_MISSED) != list(signature):
        journal.facts.set(_MISSED, signature)
        now = time.time()
        journal.add(OutsideEntry(began=now, ended=now, before=checkpoint.id, after=checkpoint.id, missed=True))

    def remove_marker() -> None:
        if files.signature(marker) == signature:  # otherwise another hook has given up since
            files.remove_if_present(marker)

    store.after_commit.append(remove_marker)
