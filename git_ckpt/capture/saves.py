"""Explicit saves: checkpoints with a ref of their own, which never expire."""

import os
import re

from git_ckpt.capture import publish, record
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import CKPT, SAVE, Entry
from git_ckpt.journal.redact import redact
from git_ckpt.store.commits import Saved, default_subject, describe, saved_ref, state_hash
from git_ckpt.workspace import Workspace

MOST_NAME = 200
MOST_MESSAGE = 65_536
# What `git check-ref-format` refuses in one component, and a leading dash.
_BAD_NAME = re.compile(r"^[.-]|\.\.|@\{|[\x00-\x20\x7f~^:?*\[\\/]|\.$|\.lock$|^@$")
_TAKEN = re.compile(r"#?\d+|latest|now|yesterday|HEAD|.*\.ago|\d{4}-\d\d-\d\d(T.*)?")


def check_name(name: str, what: str = "checkpoint") -> None:
    if len(os.fsencode(name)) > MOST_NAME:
        raise CkptError(f"a {what} name is at most {MOST_NAME} bytes long")
    if not name or _BAD_NAME.search(name):
        raise CkptError(
            f"'{name}' is not a valid {what} name",
            "a name is one component of a ref name: no spaces, slashes, '..' or any of ~^:?*[\\",
        )
    if _TAKEN.fullmatch(name):
        raise CkptError(f"'{name}' cannot be a {what} name: it would be read as an entry number, a time or a keyword")


def save(ws: Workspace, name: str | None = None, message: str = "", *, force: bool = False) -> Saved:
    if name is not None:
        check_name(name)
    if len(message) > MOST_MESSAGE:
        raise CkptError(f"a message is at most {MOST_MESSAGE:,} characters long")
    message = redact(message.strip(), ws.config["journal.redact"])
    with ws.locked():
        if name and not force and ws.objects.commit(ws.saved_prefix + name):
            raise CkptError(
                f"a checkpoint named '{name}' already exists", "choose another name, or replace it with --force"
            )
        with ws.transaction():
            details = {"name": name, "message": message}
            entry = record.moment(
                ws, Entry(SAVE, CKPT, "git ckpt save" + f" {name}" * bool(name), details=details), os.getpid()
            )
        return label(ws, entry, name, message)


def label(ws: Workspace, entry: Entry, name: str | None, message: str = "") -> Saved:
    """Gives the checkpoint after an entry a ref of its own."""
    ref = saved_ref(ws.id, name or entry.id)
    with ws.locked():
        commit = publish.label(ws, entry, ref, message or default_subject(name, entry.id))
    return Saved(entry.id, name, ref, commit, entry.began, message)


def list_saved(ws: Workspace, prefix: str | None = None) -> list[Saved]:
    """Newest first. The refs are the record, so a save outlives the journal."""
    commits = {ref: ws.objects.commit(oid) for ref, oid in ws.refs.list(prefix or ws.saved_prefix).items()}
    saved = [describe(ref, commit) for ref, commit in commits.items() if commit and state_hash(commit)]
    return sorted(saved, key=lambda each: (each.id or 0, each.time), reverse=True)
