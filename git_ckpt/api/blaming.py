"""`blame`."""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from git_ckpt import paths
from git_ckpt.api.base import Base, Core, Path
from git_ckpt.api.entries import EntrySummary, prompt_of, summarize_entry
from git_ckpt.api.results import Result
from git_ckpt.errors import CkptError
from git_ckpt.journal import entries as stored
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.sizes import format_size
from git_ckpt.store.items import Reason
from git_ckpt.store.state import State

if TYPE_CHECKING:
    from git_ckpt.review.blame import Origin
    from git_ckpt.review.committed import Commit

UNSURE = "unsure"  # in place of a source
_TRY_LOG = "'git ckpt log -- PATH' lists the entries that changed a file"


class EntryRange(Result):
    first: int | None  # None: the line may be older than the journal
    last: int


class BlamedLine(Result):
    line: int  # from 1
    text: str  # without its line ending
    entry: int | None  # None for a line that is older than the journal, is not recorded yet, or is unsure
    source: str | None  # its entry's, or `unsure`; `outside` if it is not recorded yet; None for an older line
    agent: str | None
    prompt: str | None  # the text of its turn's prompt
    turn: int | None  # that prompt's entry
    commit: str | None  # git's answer, if no entry wrote it, or if its entry was a git command that brought it in
    candidates: list[int]  # if it is unsure: the entries that are known to have changed the file at that time
    range: EntryRange | None  # if it is unsure because versions are gone: the entries between which it was written


class BlamedCommit(Result):
    commit: str
    author: str
    time: int
    summary: str


class Blame(Result):
    path: str
    checkpoint: str | None  # None for the file as it is now
    lines: list[BlamedLine]
    entries: list[EntrySummary]  # all that the lines name, oldest first
    commits: list[BlamedCommit]  # the same


class _File(NamedTuple):
    """The version that is asked about."""

    content: bytes
    journal: Journal
    checkpoint: Checkpoint | None  # the newest that has to do with it
    state: State | None  # that checkpoint's


class BlamingMethods(Base):
    def blame(self, path: Path, checkpoint: str | int | None = None, *, ignore_whitespace: bool = False) -> Blame:
        """Who wrote each line of a file, as it is now or in a checkpoint. `path` is a name, not a pattern."""
        from git_ckpt.review import blame, committed, lines, versions

        compared = _without_whitespace if ignore_whitespace else None
        label = None if checkpoint is None else str(checkpoint)
        with (
            self._open(lenient=True, follow_hooks=True) as ws,
            closing(committed.GitBlame(ws.repo, ignore_whitespace=ignore_whitespace)) as git,
        ):
            name = self._locate(ws, path)
            file = _on_disk(ws, name) if label is None else _in_checkpoint(ws, name, label)
            if lines.is_binary(file.content):
                raise CkptError(f"{paths.quoted(name)} is binary, so it has no lines to blame", _TRY_LOG)
            head = "HEAD" if label is None else None
            git.start(committed.place_in(file.state, name, head))

            history = []
            if file.checkpoint:
                history = versions.history(ws.store, file.journal, _recorded_name(ws, name, file), file.checkpoint)
            origins = blame.origins(ws.store, file.journal, history, file.content, compared)

            # A rename may not be committed yet, and a line that a commit deleted may have been brought back.
            names = dict.fromkeys([name, *(version.path for version in reversed(history))])
            places = [committed.place_in(file.state, each, head) for each in names]
            places += (committed.place_in(oldest.state, oldest.path) for oldest in history[:1])
            wanted = {at for at, origin in enumerate(origins) if origin.may_be_older or origin.range}
            commits = git.commits_of(file.content, wanted, places, compared)

            # Amid many edits, a repeated line may match nothing in the commit. In the oldest version it does.
            unmatched = {first: at for at in wanted - set(commits) if (first := origins[at].first_position) is not None}
            if unmatched and (oldest := history[0].item):
                found = git.commits_of(ws.store.blobs.read(oldest), set(unmatched), places, compared)
                commits |= {unmatched[first]: commit for first, commit in found.items()}
            return _describe(file, name, label, origins, commits)


def _without_whitespace(line: bytes) -> bytes:
    return b"".join(line.split())


def _on_disk(ws: Core, path: bytes) -> _File:
    """It is read directly, so that blame needs neither a checkpoint nor the lock."""
    from git_ckpt.review.contents import state_of

    location = os.path.join(os.fsencode(ws.repo.root), path)
    if not os.path.lexists(location):
        hint = "'git ckpt blame CKPT PATH' takes it from a checkpoint"
        raise CkptError(f"there is no file {paths.quoted(path)}", _TRY_LOG, hint)
    status = os.lstat(location)
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(location)
    elif stat.S_ISREG(status.st_mode):
        _check_size(path, status.st_size)
        with open(location, "rb") as file:
            content = file.read()
    else:
        raise CkptError(f"{paths.quoted(path or b'.')} is not a file", _TRY_LOG)
    tip = ws.journal.checkpoints.tip()
    state = state_of(ws.store, tip)
    if state and _is_never_recorded(ws, state, path):
        hint = f"'git ckpt scope -- {os.fsdecode(path)}' says why"
        raise CkptError(f"checkpoints do not cover {paths.quoted(path)}, so who wrote it is not known", hint)
    return _File(content, ws.journal, tip, state)


def _is_never_recorded(ws: Core, state: State, path: bytes) -> bool:
    """The lines of such a file would all pass for edits made since the newest checkpoint."""
    from git_ckpt.scope import included

    if paths.is_within(path, b".git") or not included.covers(state, path):
        return True
    return ws.store.manifests.nearest(state.manifest, path)[1].is_skipped


def _in_checkpoint(ws: Core, path: bytes, name: str) -> _File:
    from git_ckpt.restore import revisions

    target = revisions.resolve(ws, name)
    item = ws.store.manifests.lookup(target.state.manifest, path)
    if item and item.reason == Reason.THINNED:
        raise CkptError(f"checkpoint {target.label} no longer holds {paths.quoted(path)}: its version was thinned")
    if item is None or item.is_directory or not item.is_stored:
        hint = f"'git ckpt scope {target.label} -- {os.fsdecode(path)}' says why"
        raise CkptError(f"checkpoint {target.label} holds no file {paths.quoted(path)}", hint)
    _check_size(path, item.size)
    journal = ws.journal.of_workspace(target.checkpoint.workspace) if target.checkpoint else ws.journal
    return _File(ws.store.blobs.read(item), journal, target.checkpoint, target.state)


def _check_size(path: bytes, size: int) -> None:
    from git_ckpt.review.contents import MOST_READ

    if size > MOST_READ:
        limit = format_size(MOST_READ)
        raise CkptError(f"{paths.quoted(path)} has {format_size(size)}, and blame reads at most {limit}", _TRY_LOG)


def _recorded_name(ws: Core, path: bytes, file: _File) -> bytes:
    """What the newest checkpoint calls a file, which may have been renamed since."""
    from git_ckpt.review import versions

    state, manifests = file.state, ws.store.manifests
    if state is None or manifests.lookup(state.manifest, path):
        return path
    root, size = os.fsencode(ws.repo.root), len(file.content)
    deleted = (
        (old_path, item)
        for old_path, item in manifests.walk(state.manifest, lambda _, directory: directory.is_in_git)
        if size / 2 <= item.size <= size * 2 and not os.path.lexists(os.path.join(root, old_path))
    )
    return versions.most_alike(ws.store.blobs, deleted, path, file.content) or path


def _describe(
    file: _File, path: bytes, label: str | None, origins: Sequence["Origin"], commits: Mapping[int, "Commit"]
) -> Blame:
    from git_ckpt.review import blame, lines

    # A line of the oldest version that git knows is git's, whatever was forgotten before that version.
    origins = [
        blame.OLDER if at in commits and origin.range and origin.may_be_older else origin
        for at, origin in enumerate(origins)
    ]
    entries = file.journal.get_many(id for origin in set(origins) for id in origin.entries)
    keys = {origin: _keys_of(file.journal, origin, entries.get) for origin in set(origins)}
    described = [
        BlamedLine(
            line=at + 1,
            text=paths.as_text(text.removesuffix(b"\r")),
            commit=commits[at].oid if at in commits else None,
            **keys[origin],
        )
        for at, (text, origin) in enumerate(zip(lines.split(file.content), origins, strict=True))
    ]
    return Blame(
        path=paths.as_text(path),
        checkpoint=label,
        lines=described,
        entries=[summarize_entry(entries[id]) for id in sorted(entries)],
        commits=[
            BlamedCommit(commit=each.oid, author=each.author, time=each.time, summary=each.summary)
            for each in sorted(set(commits.values()), key=lambda each: (each.time, each.oid))
        ],
    )


def _keys_of(journal: Journal, origin: "Origin", find: Callable[[int], stored.Entry | None]) -> dict[str, Any]:
    """What all the lines of one origin have in common."""
    candidates = [entry for id in origin.entries if (entry := find(id))]
    keys: dict[str, Any] = dict.fromkeys(("entry", "source", "agent", "prompt", "turn", "range"))
    keys["candidates"] = []
    if len(candidates) == 1 and not (origin.range or origin.is_unrecorded):
        keys.update(entry=candidates[0].id, source=candidates[0].source)
    elif candidates or origin.range:
        keys.update(source=UNSURE, candidates=[entry.id for entry in candidates])
    elif origin.is_unrecorded:
        keys.update(source=stored.OUTSIDE)
    if origin.range:
        keys.update(range=EntryRange(first=origin.range[0], last=origin.range[1]))
    elif candidates and not origin.is_unrecorded:
        # Calls that ran side by side leave the entry unsure, but not the turn.
        first = candidates[0]
        if isinstance(first, stored.AgentEntry) and all(
            isinstance(each, stored.AgentEntry) and (each.agent, each.turn) == (first.agent, first.turn)
            for each in candidates
        ):
            keys.update(agent=first.agent, prompt=prompt_of(journal, first), turn=first.turn)
    return keys
