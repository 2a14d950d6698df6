"""Commands that the gate has held, and a person's leave for one of them to run once.

An approval is an empty file named for the exact command. Removing it is using it, which only one caller
can do and which needs no lock.
"""

import json
import os
import time
from collections.abc import Sequence

from blake3 import blake3

from git_ckpt import files, processes
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import TOOL, Entry
from git_ckpt.workspace import Workspace

LIFETIME = 3600  # seconds, of a held command and then of its approval
_HELD = "held"  # a fact: each held command's key, with its entry and time
_MOST_HELD = 50


def key_of(actor: str, subject: str | Sequence[str], directory: str) -> str:
    subject = subject.strip() if isinstance(subject, str) else subject
    return blake3(json.dumps([actor, subject, os.path.realpath(directory)]).encode()).hexdigest(16)


def _path(ws: Workspace, key: str) -> str:
    return f"{ws.own_dir}/approved/{key}"


def _held(ws: Workspace) -> dict[str, tuple[int, float]]:
    return {key: held for key, held in (ws.facts.get(_HELD) or {}).items() if time.time() - held[1] < LIFETIME}


def hold(ws: Workspace, entry: Entry, key: str) -> None:
    others = [(each, held) for each, held in _held(ws).items() if each != key]
    ws.facts.set(_HELD, dict([*others[-_MOST_HELD:], (key, (entry.id, entry.began))]))


def held(ws: Workspace) -> list[Entry]:
    """Newest first."""
    return [entry for id, _ in reversed(_held(ws).values()) if (entry := ws.journal.get(id))]


def approve(ws: Workspace, entry: Entry) -> None:
    with ws.transaction():
        waiting = _held(ws)
        key = next((key for key, (id, _) in waiting.items() if id == entry.id), None)
        if key is None:
            raise CkptError(f"entry {entry.id} is not waiting for approval", "'git ckpt approve --list' shows what is")
        ws.facts.set(_HELD, {each: held for each, held in waiting.items() if each != key})
        ws.journal.annotate(entry, approved_at=time.time())
        os.makedirs(os.path.dirname(_path(ws, key)), 0o700, exist_ok=True)
        files.replace(_path(ws, key), durable=False)


def use(ws: Workspace, key: str) -> bool:
    try:
        given = os.stat(_path(ws, key)).st_mtime
        os.unlink(_path(ws, key))
    except FileNotFoundError:
        return False
    return time.time() - given < LIFETIME


def require_person(ws: Workspace, command: str) -> None:
    """Refuses a process that runs below an agent's open tool call, in any worktree."""
    ancestors = set(processes.lineage(os.getpid()))
    query = "SELECT owner FROM entries INDEXED BY entries_open WHERE ended IS NULL AND kind = ?"
    if any(owner in ancestors for (owner,) in ws.db.execute(query, (TOOL,))):
        raise CkptError(
            f"'git ckpt {command}' is for a person to run, not an agent", "run it in a terminal of your own"
        )
