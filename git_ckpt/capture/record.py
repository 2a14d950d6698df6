"""Journals something that runs: a checkpoint when it begins, and one when it ends."""

import os
import re
import time
from collections.abc import Callable, Collection

from git_ckpt import processes
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.observe import FULL_SCAN, Hints
from git_ckpt.journal import origins
from git_ckpt.journal.entries import HOST, Entry
from git_ckpt.journal.origins import Witness
from git_ckpt.workspace import Workspace

# A line that runs one `git ckpt` command, or leaves the shell, and does nothing else.
_ONLY_CKPT = re.compile(r"(?:git(?: -[Cc] \S+| --no-pager)*[ -]ckpt|exit|logout)(?: [^;&|<>`(\n]*)?")


def is_only_ckpt(command: str) -> bool:
    return _ONLY_CKPT.fullmatch(command.strip()) is not None


def directory_in(ws: Workspace, directory: str) -> str:
    """Where something ran, as an entry records it."""
    return os.path.relpath(os.path.realpath(directory), ws.repo.root)


def begin(
    ws: Workspace,
    entry: Entry,
    pid: int,
    hints: Hints = FULL_SCAN,
    changed_meanwhile: Callable[[], Collection[bytes]] | None = None,
) -> Entry:
    """Takes a checkpoint and opens an entry, which process `pid` is carrying out."""
    with ws.transaction():
        around = origins.enclosing(ws.journal.running(), processes.lineage(pid))
        if around and entry.hooked:
            # It is an agent or a shell, whose commands are journaled one by one. What changes
            # between them is not its doing.
            ws.journal.update(around[0], role=HOST)
        checkpoint = take(ws, hints, Witness(is_doubtful=entry.missed), changed_meanwhile)
        inside = {each.id for each in around}
        origins.send_to_background(ws.journal, (each for each in ws.journal.running() if each.id not in inside))
        return ws.journal.add(
            entry._replace(
                before=checkpoint.id,
                owner=entry.owner or processes.owner_of(pid),
                parent=around[0].id if around else None,
                role=HOST if is_only_ckpt(entry.command) and entry.hooked else entry.role,
            )
        )


def end(ws: Workspace, entry: Entry, exit: int | None, hints: Hints = FULL_SCAN) -> Entry:
    """Takes a checkpoint and closes an entry."""
    with ws.transaction():
        entry = ws.journal.get(entry.id) or entry  # its role may have changed meanwhile
        checkpoint = take(ws, hints, Witness(ending=[entry.id], is_doubtful=entry.missed))
        entry = origins.reconsider_background(ws.journal, entry)
        if entry.undone and exit is not None:
            entry = _reconsider_undone(ws, entry)
        return ws.journal.update(entry, ended=time.time(), exit=exit, after=checkpoint.id)


def _reconsider_undone(ws: Workspace, entry: Entry) -> Entry:
    """An entry that was undone while it ran, and went on to change more, can be undone again."""
    undo = ws.journal.get(entry.undone)
    if undo and any(ws.journal.changes.select("entry = ? AND +checkpoint > ?", entry.id, undo.after)):
        return ws.journal.update(entry, undone=None)
    return entry


def moment(ws: Workspace, entry: Entry, pid: int, hints: Hints = FULL_SCAN) -> Entry:
    """Journals something that takes no time, such as a save or a prompt."""
    with ws.transaction():
        entry = begin(ws, entry, pid, hints)
        return ws.journal.update(entry, ended=entry.began, after=entry.before)
