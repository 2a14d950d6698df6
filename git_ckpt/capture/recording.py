"""Records entries in the journal, each with its checkpoints.

Something that runs gets one checkpoint when it begins and one when it ends. A save or a prompt gets only one, and
a save also gets a ref of its own, which never expires.
"""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from git_ckpt.capture import beyond, publish
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hints import FULL_SCAN, Hints
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.journal import origins
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import BACKGROUND, HOST, RESTORE, TOOL, Entry, SaveEntry
from git_ckpt.journal.journal import E, Journal
from git_ckpt.journal.origins import End, Witness
from git_ckpt.journal.redact import redact
from git_ckpt.platform import processes
from git_ckpt.store.commits import Saved, default_subject, describe, saved_ref, state_hash
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

# A line that runs one `git ckpt` command, perhaps into a pager or a filter, or leaves the shell, and does nothing else.
_PLAIN_WORDS = r"(?: (?:2>&1|[^;&|<>`(\n])*)?"
_ONLY_CKPT = re.compile(
    rf"(?:\w+=[\w.,:/-]* )*(?:git(?: -[Cc] \S+| --no-pager| -P)*[ -]ckpt|exit|logout){_PLAIN_WORDS}"
    rf"(?:\| *(?:cat|grep|head|jq|less|more|rg|tail|wc){_PLAIN_WORDS})*"
)
_OUTPUT_TO_FILE = re.compile(r"""(?:[\d&]?>[>|]?|\| *tee(?: -a)? ) *(?:"[^"`(]*"|'[^']*'|[^\s;&|<>`(]+)""")

_TIMED_OUT = 124  # the exit status of `timeout`

MOST_NAME = 200
MOST_MESSAGE = 65_536
# What `git check-ref-format` refuses in one component, and a leading dash.
_BAD_NAME = re.compile(r"^[.-]|\.\.|@\{|[\x00-\x20\x7f~^:?*\[\\/]|\.$|\.lock$|^@$")
# What would be read as an entry number, a time or a keyword.
_RESERVED_NAME = re.compile(r"#?\d+|latest|now|yesterday|HEAD|.*\.ago|\d{4}-\d\d-\d\d(T.*)?")


def is_only_ckpt(command: str) -> bool:
    return _ONLY_CKPT.fullmatch(command.strip()) is not None


def writes_only_our_output(command: str) -> bool:
    """Like `is_only_ckpt`, but the output may go to a file."""
    return is_only_ckpt(_OUTPUT_TO_FILE.sub("", command))


def directory_in(repo: Repository, directory: str) -> str:
    """Where something ran, as an entry records it."""
    return os.path.relpath(os.path.realpath(directory), repo.root)


def begin(ws: Workspace, entry: E, pid: int, hints: Hints = FULL_SCAN) -> E:
    """Takes a checkpoint and opens an entry, which process `pid` is carrying out."""
    with ws.store.transaction():
        ws.store.be_present()
        enclosing = origins.enclosing(ws.journal.running(), processes.lineage(pid))
        if enclosing and entry.hooked and enclosing[0].role != HOST:
            # The enclosing command is an agent or a shell, whose own commands are journaled one by one.
            # It is not to blame for what changes between them.
            ws.journal.update(enclosing[0], role=HOST)
        checkpoint = take(ws, hints, Witness(is_doubtful=entry.missed))
        entry = ws.journal.add(_placed(ws.journal, entry, pid, enclosing, checkpoint))
        return beyond.catch_up(ws, entry, beginning_in=pid)


def about_to_begin(ws: Workspace, entry: E, pid: int, checkpoint: Checkpoint) -> E:
    """Like `begin`, at a checkpoint that has been taken. The caller adds the entry to the journal when it is ready."""
    ws.store.be_present()
    enclosing = origins.enclosing(ws.journal.running(), processes.lineage(pid))
    entry = _placed(ws.journal, replace(entry, began=time.time()), pid, enclosing, checkpoint)
    return beyond.catch_up(ws, entry, beginning_in=pid)


def _placed(journal: Journal, entry: E, pid: int, enclosing: Sequence[Entry], checkpoint: Checkpoint) -> E:
    """Relates a new entry to those that are running."""
    inside = {each.id for each in enclosing}
    origins.send_to_background(journal, (each for each in journal.running() if each.id not in inside))
    return replace(
        entry,
        before=checkpoint.id,
        owner=entry.owner or processes.owner_of(pid),
        parent=enclosing[0].id if enclosing else None,
        role=HOST if is_only_ckpt(entry.command) and entry.hooked else entry.role,
    )


def end(ws: Workspace, entry: E, exit: int | None, hints: Hints = FULL_SCAN, ended_at: float | None = None) -> E:
    """Takes a checkpoint and closes an entry. `ended_at` is when it really ended, if that was not just now."""
    seen = End(entry.id, ended_at or time.time(), _was_stopped(entry, exit))
    with ws.store.transaction():
        entry = ws.journal.refreshed(entry)  # its role may have changed meanwhile
        tip = ws.journal.checkpoints.tip()
        checkpoint = take(ws, hints, Witness(ending=[entry.id], end=seen, is_doubtful=entry.missed))
        was_interleaved = entry.role == BACKGROUND or (tip is not None and tip.id != entry.before)
        if was_interleaved and entry.role != HOST and entry.kind != RESTORE and not entry.named_paths:
            from git_ckpt.attribution import candidates

            entry = candidates.review(ws.store, ws.journal, entry, seen)
        if entry.undone and exit is not None:
            entry = _reconsider_undone(ws.journal, entry)
        return beyond.catch_up(ws, ws.journal.update(entry, ended=time.time(), exit=exit, after=checkpoint.id))


def _was_stopped(entry: Entry, exit: int | None) -> bool:
    if exit is None:  # agents often leave out the status of a call that finished
        return entry.kind != TOOL
    return exit < 0 or exit > 128 or exit == _TIMED_OUT


def _reconsider_undone(journal: Journal, entry: E) -> E:
    """An entry that was undone while it ran, and went on to change more, can be undone again."""
    undo = journal.get(entry.undone)
    if undo and undo.after and any(each.checkpoint > undo.after for each in journal.changes.of_entry(entry.id)):
        return journal.update(entry, undone=None)
    return entry


def moment(ws: Workspace, entry: E, pid: int, hints: Hints = FULL_SCAN) -> E:
    """Journals something that takes no time, such as a save or a prompt."""
    with ws.store.transaction():
        entry = begin(ws, entry, pid, hints)
        return ws.journal.update(entry, ended=entry.began, after=entry.before)


def check_name(name: str, what: str = "checkpoint") -> None:
    if len(os.fsencode(name)) > MOST_NAME:
        raise CkptError(f"a {what} name is at most {MOST_NAME} bytes long")
    if not name or _BAD_NAME.search(name):
        raise CkptError(
            f"'{name}' is not a valid {what} name",
            "a name is one component of a ref name: no spaces, slashes, '..' or any of ~^:?*[\\",
        )
    if _RESERVED_NAME.fullmatch(name):
        raise CkptError(f"'{name}' cannot be a {what} name: it would be read as an entry number, a time or a keyword")


def save(ws: Workspace, name: str | None = None, message: str = "", *, force: bool = False) -> Saved:
    if name is not None:
        check_name(name)
    if len(message) > MOST_MESSAGE:
        raise CkptError(f"a message is at most {MOST_MESSAGE:,} characters long")
    message = redact(message.strip(), ws.config["journal.redact"])
    with ws.store.locked():
        if name and not force and ws.store.objects.commit(ws.journal.saved_prefix + name):
            raise CkptError(
                f"a checkpoint named '{name}' already exists", "choose another name, or replace it with --force"
            )
        command = f"git ckpt save {name}" if name else "git ckpt save"
        entry = moment(ws, SaveEntry(command=command, name=name, message=message), os.getpid())
        return label(ws, entry, name, message)


def label(ws: Workspace, entry: Entry, name: str | None, message: str = "") -> Saved:
    """Gives the checkpoint after an entry a ref of its own."""
    ref = saved_ref(ws.journal.workspace, name or entry.id)
    with ws.store.locked():
        commit = publish.label(ws, entry, ref, message or default_subject(name, entry.id))
    return Saved(entry.id, name, ref, commit, entry.began, message)


def list_saved(store: Store, journal: Journal, prefix: str | None = None) -> list[Saved]:
    """Newest first. The refs are the record, so a save outlives the journal."""
    commits = {ref: store.objects.commit(oid) for ref, oid in store.refs.list(prefix or journal.saved_prefix).items()}
    saved = [describe(ref, commit) for ref, commit in commits.items() if commit and state_hash(commit)]
    return sorted(saved, key=lambda each: (each.id or 0, each.time), reverse=True)
