"""What is remembered of a conversation from one hook to the next."""

import json
import time
from dataclasses import dataclass, field

from git_ckpt.agents import transcripts
from git_ckpt.agents.events import Event
from git_ckpt.agents.transcripts import Stored
from git_ckpt.journal.entries import RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store.vault import Vault

_PREFIX = "conversation 1 "  # of the journal's facts that hold them, with the format's version
_FORGET_AFTER = 90 * 86_400  # seconds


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

    def may_have_news(self, journal: Journal) -> bool:
        return bool(self.news or next(journal.entries_of(RestoreEntry, after=self.told), None))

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
