"""A workspace's id. A linked worktree's is more than its name, which git gives out again once it is removed."""

import os
import re
import sqlite3

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store.commits import MAIN
from git_ckpt.store.lock import Lock


def identify(repo: Repository, db: sqlite3.Connection, lock: Lock) -> str:
    """Also tells the journal what the workspace is called now."""
    name = os.path.basename(repo.root)
    id = _linked_id(f"{repo.own_dir}/id", name, lock) if repo.is_linked else MAIN
    row = (id, name.encode(errors="replace").decode())
    if not db.execute("SELECT 1 FROM workspaces WHERE id = ? AND name = ?", row).fetchone():
        with lock.held():
            db.execute("REPLACE INTO workspaces VALUES (?, ?)", row)
    return id


def _linked_id(path: str, name: str, lock: Lock) -> str:
    if not files.read_if_present(path):
        with lock.held():
            if not files.read_if_present(path):
                stem = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:40].strip("-") or "worktree"
                files.replace(path, f"{stem}-{os.urandom(4).hex()}".encode())
    id = (files.read_if_present(path) or b"").decode(errors="replace").strip()
    if not re.fullmatch(r"[\w-]+", id, re.ASCII):
        raise CkptError(f"'{path}' is damaged", "remove it, and this worktree gets a new id")
    return id
