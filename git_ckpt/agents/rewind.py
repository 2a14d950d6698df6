"""Restores a conversation, as a fork that the agent can resume. The original is only ever read."""

import json
import os
import shlex
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from git_ckpt.agents import transcripts
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.agents.adapters.base import Adapter, Original, Place
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import Json, table, text
from git_ckpt.agents.turns import REQUEST_FORMAT
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.journal.entries import PROMPT, TOOL, AgentEntry, Entry, ToolEntry, Transcript
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.restore.revisions import Target
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace

# Finds where a conversation stood at a checkpoint.
#
# A transcript can lag the hook that stored it, or be ahead of it with a call that has not run. No model accepts a
# call without its result, so a conversation can only end before a reply of the model's, or after all of its calls.


def _records(content: bytes, start: int) -> Iterator[tuple[int, int, Json]]:
    """Each whole line from `start` on, with where it begins and ends."""
    while end := content.find(b"\n", start) + 1:
        try:
            record = table(json.loads(content[start:end]))
        except (ValueError, RecursionError):
            record = {}
        yield start, end, record
        start = end


def _line_start(content: bytes, at: int) -> int:
    return content.rfind(b"\n", 0, at) + 1


def _time_of(record: Json) -> float | None:
    try:  # a stamp in whole seconds could not say on which side of a checkpoint it falls
        return datetime.strptime(text(record.get("timestamp")), "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    except ValueError:
        return None


def caught_up(content: bytes, stored: int, since: float, until: float) -> int:
    """Where the records end that were made between two times, though written only after `stored` bytes."""
    reached = stored
    for _, end, record in _records(content, _line_start(content, stored)):
        if (when := _time_of(record)) is not None:
            if when > until:
                break
            reached = end if when >= since else reached
    return reached


def settled(adapter: Adapter, content: bytes, turn: int, at: int, *, forwards: bool) -> int:
    """The nearest place to `at` where the conversation can end. Its last turn begins at `turn`.

    With calls open there, that is `forwards` after their results if it has them, and otherwise before their reply.
    """
    reply: int | None = None  # where the model's latest reply begins
    waiting: set[str] = set()
    answered: set[str] = set()
    for start, end, record in _records(content, _line_start(content, turn)):
        line = adapter.line(record)
        if end > at and not (waiting and forwards and not line.is_prompt):
            break
        if line.is_prompt:
            reply, waiting = None, set()
        if line.is_model and reply is None:
            reply = start
        answered.update(line.results)
        waiting = waiting.union(line.calls) - answered
        if line.results and not waiting:
            reply, at = None, max(at, end)
    return reply if waiting and reply is not None else at


def whole_lines(content: bytes) -> bytes:
    """Without a last record that was only half written."""
    start = _line_start(content, len(content))
    try:
        json.loads(content[start:])
    except (ValueError, RecursionError):
        return content[:start] if content.startswith(b"{", start) else content
    return content + b"\n"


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
    entry, is_before = target.entry, target.is_before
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
    _transcript_of(entry)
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
    hash = bytes.fromhex(_transcript_of(entry).request)
    if not vault.has(hash):  # a prompt can expire before its calls do
        return {"prompt": entry.command} if entry.kind == PROMPT else {}
    request: dict[str, Any] = json.loads(vault.read(hash))
    if (version := request.pop("version")) > REQUEST_FORMAT:
        raise NewerFormatError("the stored conversation", version)
    return request


def _content(ws: Workspace, entry: Entry, turn: Entry, side: str, when: float) -> bytes | None:
    recorded, of_turn = _transcript_of(entry), _transcript_of(turn)
    hash = (recorded.after if side == "after" else "") or recorded.before
    if hash and not ws.store.vault.has(bytes.fromhex(hash)):
        raise CkptError(f"the conversation of entry {entry.id} is gone: it expired, or was dropped or purged")
    stored = transcripts.read(ws.store.vault, hash) if hash else b""
    if entry.kind == PROMPT and side == "before":
        # An agent may begin its transcript only with the first prompt.
        return whole_lines(stored) if stored or (recorded.path and recorded.is_first) else None
    adapter, content = (
        adapter_for(recorded.adapter),
        _continued(ws.store.vault, ws.journal, ws.config, entry, turn, stored),
    )
    at = caught_up(content, len(stored), turn.began, when) if adapter.writes_late else len(stored)
    # The results of a subagent's calls come only when it is done, which is later than this checkpoint.
    forwards = isinstance(entry, ToolEntry) and side == "after" and not entry.subagent
    start = of_turn.size if turn.kind == PROMPT and of_turn.size <= at else 0
    content = content[: settled(adapter, content, start, at, forwards=forwards)]
    return whole_lines(content) or None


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
    entry, recorded = point.entry, _transcript_of(point.entry)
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
            conversation = Conversation.load(ws, rewound.agent, made.id)
            conversation.news = news
            conversation.save(ws)
    if commands and not _is_current(directory):
        commands = [["cd", directory], *commands]
    resume = " && ".join(map(shlex.join, commands)) or None
    return rewound._replace(id=made.id, transcript=next(iter(made.files)), resume=resume)


def _is_current(directory: str) -> bool:
    try:
        return os.path.samefile(directory, ".")
    except OSError:
        return False
