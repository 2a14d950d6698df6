"""Turns a check that has run into the record that a task keeps of it."""

import os
import re

from git_ckpt import paths
from git_ckpt.journal.entries import Entry
from git_ckpt.journal.redact import MASK, redact
from git_ckpt.store.items import Kind, Tier
from git_ckpt.tasks import states
from git_ckpt.tasks.model import Check
from git_ckpt.workspace import Workspace

KEPT_BYTES = 16_000  # how much of the end of the output to pass in
_MOST_LINES, _MOST_CHARACTERS = 40, 4000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ASSIGNED = re.compile(r"""^[^#=\n]+=[ \t]*["']?(.{8,}?)["']?[ \t\r]*$""", re.MULTILINE)


def of_entry(ws: Workspace, name: str, entry: Entry, command: str, output: bytes, finding: str | None) -> Check:
    """`entry` ran the check, and has ended. The caller holds the lock."""
    text = _COLOUR.sub("", os.fsdecode(output)).replace("\0", "")
    for value in _private_values(ws):
        text = text.replace(value, MASK)
    lines = redact(text, ws.config["journal.redact"]).rstrip().split("\n")[-_MOST_LINES:]
    exit = entry.exit or 0
    if finding is None:
        finding = (f"failed with exit {exit}" if exit else "passed") + f": {lines[-1].strip()[:200]}" * bool(lines[-1])
    tail, key = "\n".join(lines)[-_MOST_CHARACTERS:], states.keep(ws, name, entry)
    return Check(command, exit, tail, finding, entry.began, key, _was_disturbed(ws, entry))


def _private_values(ws: Workspace) -> list[str]:
    """The values in the vault's `.env` files, longest first. A task's text goes into git's objects, and travels."""
    values = set()
    manifest = ws.state(ws.checkpoints.newest()).manifest
    for path, item in ws.manifests.walk(manifest, lambda _, item: item.tier == Tier.GIT):
        is_small = item.kind == Kind.FILE and item.size < 1 << 16
        if item.tier == Tier.VAULT and is_small and b".env" in paths.split(path)[1]:
            values.update(_ASSIGNED.findall(os.fsdecode(ws.blobs.read(item))))
    return sorted(values, key=len, reverse=True)


def _was_disturbed(ws: Workspace, entry: Entry) -> bool:
    """Whether an agent, a restore or another command is known to have changed a file while the check ran."""
    inside = {entry.id}
    for each in reversed(list(ws.journal.select("id > ?", entry.id))):
        if each.parent in inside:
            inside.add(each.id)
    own, others = set[tuple[int, bytes]](), set[tuple[int, bytes]]()
    for at, id, changed in ws.journal.changes.select("checkpoint > ? AND checkpoint <= ?", entry.before, entry.after):
        (own if id in inside else others).update((at, path) for path in changed)
    return any(path not in (paths.INDEX, paths.HEAD) for _, path in others - own)
