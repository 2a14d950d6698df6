"""What has to be remembered of a conversation from one hook to the next. Each is a fact of the workspace."""

import json
import time
from dataclasses import dataclass, field

from git_ckpt.agents import transcripts
from git_ckpt.agents.events import Event
from git_ckpt.agents.transcripts import Stored
from git_ckpt.journal.entries import RESTORE
from git_ckpt.workspace import Workspace

_PREFIX = "conversation 1 "
_FORGET_AFTER = 90 * 86_400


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
    seen: float = 0
    lineage: list[str] = field(default_factory=list)  # the processes above its last hook

    @classmethod
    def load(cls, ws: Workspace, agent: str, id: str) -> "Conversation":
        if (fact := ws.facts.get(f"{_PREFIX}{agent} {id}")) is None:
            # It cannot have built on what was taken back before it began.
            restore = ws.journal.newest("kind = ?", RESTORE)
            return cls(agent, id, told=restore.id if restore else 0)
        stored = Stored(*fact["stored"])
        return cls(**{**fact, "stored": stored if transcripts.is_kept(ws.vault, stored) else Stored()})

    def save(self, ws: Workspace) -> None:
        self.seen = time.time()
        ws.facts.set(f"{_PREFIX}{self.agent} {self.id}", vars(self))

    def catch_up(self, ws: Workspace, event: Event) -> str:
        """Stores the transcript as it is now, and returns its hash if there is one."""
        if event.transcript and not event.subagent and event.transcript != self.path:
            self.path, self.stored = event.transcript, Stored()
        if self.path:
            self.stored = transcripts.catch_up(ws.vault, self.stored, self.path, ws.config["scope.max_size"])
        return self.stored.hash

    def append(self, ws: Workspace, event: Event) -> str:
        """The same for an agent that sends its records."""
        lines = "".join(json.dumps(record) + "\n" for record in event.records).encode()
        self.stored = transcripts.append(ws.vault, Stored() if event.starts_over else self.stored, [lines])
        return self.stored.hash


def forget_old(ws: Workspace) -> None:
    query = "SELECT key, value FROM facts WHERE workspace = ? AND key GLOB ?"
    for key, value in ws.db.execute(query, (ws.id, f"{_PREFIX}*")).fetchall():
        if json.loads(value)["seen"] < time.time() - _FORGET_AFTER:
            ws.facts.set(key, None)
