"""Restores a conversation, as a fork that the agent can resume. The original is only ever read."""

import json
import os
import shlex
import uuid
from typing import Any, NamedTuple

from git_ckpt.agents import cutting, transcripts
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.agents.adapters.base import Original, Place
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.turns import REQUEST_FORMAT
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.journal.entries import PROMPT, TOOL, AgentEntry, Entry, ToolEntry, Transcript
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.restore.revisions import Target
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace


class Point(NamedTuple):
    """A conversation as it stood at a checkpoint."""

    entry: AgentEntry
    content: bytes | None  # None if the agent showed us no transcript
    prompt: str | None
    pending_call: dict[str, Any] | None


class Rewound(NamedTuple):
    """The report's `conversation`."""

    agent: str
    original: str
    id: str | None
    transcript: str | None
    resume: str | None  # a line for a shell
    prompt: str | None
    pending_call: dict[str, Any] | None


def locate(ws: Workspace, target: Target) -> Point:
    """The conversation of the target's entry, or else the one that was last heard from before it."""
    entry = target.entry
    is_before = target.is_before
    if not isinstance(entry, AgentEntry):
        workspace = target.checkpoint.workspace if target.checkpoint else ws.journal.workspace
        entry = ws.journal.of_workspace(workspace).last_agent_entry(until=target.time)
        if not isinstance(entry, AgentEntry):
            raise CkptError(
                f"no conversation was recorded by the time of {target.label}",
                "'git ckpt install AGENT' records an agent's conversations",
            )
        # A checkpoint is a little older than the end of the entry that took it.
        is_its_end = not target.entry and target.checkpoint and target.checkpoint.id == entry.after
        is_before = entry.ended is None or (entry.ended > target.time and not is_its_end)
    _transcript_of(entry)  # raises if it has none
    turn = ws.journal.get(entry.turn) or entry
    prompt = _request(ws.store.vault, turn).get("prompt")
    stopped = _transcript_of(turn).stopped
    if entry != target.entry and entry.began <= stopped <= target.time:
        return Point(entry, _content(ws, turn, turn, "after", stopped), None, None)
    if entry.kind == PROMPT or is_before:
        pending = _request(ws.store.vault, entry) if entry.kind == TOOL else None
        return Point(entry, _content(ws, entry, turn, "before", entry.began), prompt, pending)
    return Point(entry, _content(ws, entry, turn, "after", entry.ended or entry.began), prompt, None)


def _transcript_of(entry: Entry) -> Transcript:
    if not (isinstance(entry, AgentEntry) and entry.transcript):
        raise CkptError(f"no conversation was stored with entry {entry.id}")
    return entry.transcript


def _request(vault: Vault, entry: Entry) -> dict[str, Any]:
    """The prompt or the call that was stored with an entry."""
    hash = bytes.fromhex(_transcript_of(entry).request)
    if not vault.has(hash):  # a prompt can expire before its calls do
        return {"prompt": entry.command} if entry.kind == PROMPT else {}
    request: dict[str, Any] = json.loads(vault.read(hash))
    if (version := request.pop("version")) > REQUEST_FORMAT:
        raise NewerFormatError("the stored conversation", version)
    return request


def _content(ws: Workspace, entry: Entry, turn: Entry, side: str, when: float) -> bytes | None:
    """The transcript as it stood "before" or "after" an entry of a turn, which was at the time `when`."""
    recorded = _transcript_of(entry)
    of_turn = _transcript_of(turn)
    hash = recorded.after if side == "after" and recorded.after else recorded.before
    if hash and not ws.store.vault.has(bytes.fromhex(hash)):
        raise CkptError(f"the conversation of entry {entry.id} is gone: it expired, or was dropped or purged")
    stored = transcripts.read(ws.store.vault, hash) if hash else b""
    if entry.kind == PROMPT and side == "before":
        # An agent may begin its transcript only with the first prompt.
        return cutting.whole_lines(stored[: recorded.size]) if stored or (recorded.path and recorded.is_first) else None
    adapter = adapter_for(recorded.adapter)
    content = _continued(ws.store.vault, ws.journal, ws.config, entry, turn, stored)
    at = len(stored)
    if adapter.writes_late:
        at = cutting.end_of_late_records(adapter, content, at, turn.began, when)
    # The results of a subagent's calls come only when it is done, which is later than this checkpoint.
    forwards = isinstance(entry, ToolEntry) and side == "after" and not entry.subagent
    start = of_turn.size if turn.kind == PROMPT and of_turn.size <= at else 0
    content = content[: cutting.nearest_end(adapter, content, start, at, forwards=forwards)]
    return cutting.whole_lines(content) or None


def _continued(vault: Vault, journal: Journal, config: Config, entry: Entry, turn: Entry, stored: bytes) -> bytes:
    """The longest transcript that we can find of which `stored` is the beginning."""
    candidates = [stored]
    with transcripts.opened(_transcript_of(entry).path) as fd:
        if fd is not None and os.fstat(fd).st_size <= config["scope.max_size"]:
            with open(fd, "rb", closefd=False) as file:
                candidates.append(file.read())
    later = (each.transcript for each in (turn, *journal.of_turn(turn.id)[-1:]) if isinstance(each, AgentEntry))
    for hash in {each.after or each.before for each in later if each}:
        if hash and vault.has(bytes.fromhex(hash)):
            candidates.append(transcripts.read(vault, hash))
    return max((each for each in candidates if each.startswith(stored)), key=len)


def fork(ws: Workspace, point: Point, root: str | None = None, *, news: str = "", dry_run: bool = False) -> Rewound:
    """Makes the fork, to be resumed in this workspace or in the worktree at `root`. It will be told the `news`."""
    entry = point.entry
    recorded = _transcript_of(entry)
    rewound = Rewound(entry.agent, entry.conversation, None, None, None, point.prompt, point.pending_call)
    adapter = adapter_for(recorded.adapter)
    if point.content is None or dry_run:
        return rewound
    directory = recorded.directory
    if root or point.entry.workspace != ws.journal.workspace or not os.path.isdir(directory):
        directory = root or ws.repo.root
    place = Place(str(uuid.uuid4()), directory, f"{ws.store.directory}/conversations")
    made = adapter.fork(Original(rewound.original, recorded.path, recorded.directory, point.content), place)
    commands = made.resume
    if made.resume and not point.content:
        commands = [made.resume[-1][:1]]  # an agent will not resume a conversation in which nothing was said
    for path, content in made.files.items():
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        files.replace(path, content)
    if root is None:
        with ws.store.transaction():
            conversation = Conversation.load(ws.journal, ws.store.vault, rewound.agent, made.id)
            conversation.news = news
            conversation.save(ws.journal)
    if commands and not _is_current_directory(directory):
        commands = [["cd", directory], *commands]
    resume = " && ".join(map(shlex.join, commands)) or None
    return rewound._replace(id=made.id, transcript=next(iter(made.files)), resume=resume)


def _is_current_directory(directory: str) -> bool:
    try:
        return os.path.samefile(directory, ".")
    except OSError:
        return False
