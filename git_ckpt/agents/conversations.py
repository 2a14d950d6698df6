"""What is remembered of a conversation from one hook to the next, and what its agent has yet to be told.

An agent is told of each restore, so that it does not build on edits that are gone.
"""

import json
import time
from dataclasses import dataclass, field

from git_ckpt import paths
from git_ckpt.agents import transcripts
from git_ckpt.agents.events import Event
from git_ckpt.agents.transcripts import Stored
from git_ckpt.journal.entries import PROMPT, RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store.vault import Vault

_PREFIX = "conversation 1 "  # of the journal's facts that hold them, with the format's version
_FORGET_AFTER = 90 * 86_400  # seconds

# Limits on what an agent is told at one time.
_MOST_RESTORES = 3
_MOST_PATHS = 12
_MOST_CHARACTERS = 80  # of a command or prompt


@dataclass
class Conversation:
    agent: str
    id: str
    told: int = 0  # the newest restore that it knows of
    news: str = ""  # something else that it is to be told
    turn: int | None = None  # its newest prompt
    directory: str = ""  # where it began, which is where it can be resumed
    path: str = ""  # of its transcript
    stored: Stored = field(default_factory=Stored)
    seen: float = 0  # the time of its last hook
    lineage: list[str] = field(default_factory=list)  # the processes above its last hook

    @classmethod
    def load(cls, journal: Journal, vault: Vault, agent: str, id: str) -> "Conversation":
        fact = journal.facts.get(f"{_PREFIX}{agent} {id}")
        if fact is None:
            # It cannot have built on what was taken back before it began.
            restore = journal.newest_of(RestoreEntry)
            return cls(agent, id, told=restore.id if restore else 0)
        stored = Stored(*fact["stored"])
        return cls(**{**fact, "stored": stored if transcripts.is_kept(vault, stored) else Stored()})

    def save(self, journal: Journal) -> None:
        self.seen = time.time()
        journal.facts.set(f"{_PREFIX}{self.agent} {self.id}", vars(self))

    def catch_up(self, vault: Vault, event: Event, most_bytes: int) -> str:
        """Stores the transcript as it is now, and returns its hash if there is one."""
        if event.transcript and not event.subagent and event.transcript != self.path:
            self.path, self.stored = event.transcript, Stored()
        if self.path:
            self.stored = transcripts.catch_up(vault, self.stored, self.path, most_bytes)
        return self.stored.hash

    def append(self, vault: Vault, event: Event) -> str:
        """Stores the records of an agent that keeps no transcript file, and returns the transcript's hash."""
        lines = "".join(json.dumps(record) + "\n" for record in event.records).encode()
        self.stored = transcripts.append(vault, Stored() if event.starts_over else self.stored, [lines])
        return self.stored.hash


def forget_old(journal: Journal) -> None:
    for key, fact in journal.facts.with_prefix(_PREFIX).items():
        if fact["seen"] < time.time() - _FORGET_AFTER:
            journal.facts.set(key, None)


def take_news(journal: Journal, conversation: Conversation) -> str:
    """Returns what the conversation has not been told yet, and marks it as told."""
    restores = [each for each in journal.entries_of(RestoreEntry, after=conversation.told) if each.ended is not None]
    news = conversation.news
    conversation.news = ""
    conversation.told = max((each.id for each in restores), default=conversation.told)
    changed = {each.id: set(journal.changes.paths_of(each.id)) for each in restores}
    restores = [each for each in restores if changed[each.id]]
    if not restores:
        return news
    what = "; then ".join(_describe(journal, each) for each in reversed(restores[:_MOST_RESTORES]))
    notice = (
        f"git ckpt: the workspace was restored since you last looked, by {what}. "
        f"This changed or removed: {listed(set().union(*changed.values()))}. "
        "Earlier edits there may be gone, so read those files again before you build on them."
    )
    return f"{news}\n{notice}".strip()


def _describe(journal: Journal, restore: RestoreEntry) -> str:
    first = journal.get(next(iter(restore.taken_back), None))
    if first is None:
        return f"`{restore.command}`"
    verb = "brought back" if restore.verb == "redo" else "took back"
    what = "the turn" if first.kind == PROMPT else "the step"
    return f"`{restore.command}`, which {verb} {what} {first.command[:_MOST_CHARACTERS]!r}"


def listed(changed: set[bytes]) -> str:
    """A few of the paths, the shallowest first, so that one large directory does not crowd out the sources."""
    names = {paths.INDEX: "git's index", paths.HEAD: "git's HEAD"}
    ordered = sorted(changed, key=lambda path: (b"node_modules/" in path, path.count(b"/"), path))
    shown = ", ".join(names.get(path) or paths.quoted(path)[:200] for path in ordered[:_MOST_PATHS])
    return f"{shown} and {len(ordered) - _MOST_PATHS:,} more" if len(ordered) > _MOST_PATHS else shown
