"""Keeps an agent from removing a spare through us, also where the repository and its hooks are gone."""

import os
import sqlite3
from contextlib import closing, suppress

from git_ckpt.journal.entries import TOOL
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import processes
from git_ckpt.spare import directory
from git_ckpt.store import replica
from git_ckpt.store.commits import MAIN


def is_run_by_agent() -> bool:
    """Whether this process runs below a tool call that is open in the journal of any spare."""
    ancestors = set(processes.lineage(os.getpid()))
    for spare, _ in directory.readable():
        with suppress(OSError, sqlite3.Error), closing(replica.open_existing(spare.store)) as db:
            if any(entry.kind == TOOL and entry.owner in ancestors for entry in Journal(db, MAIN).running_anywhere()):
                return True
    return False
