"""What every agent's hooks come down to: an event, and our answer to it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# Kinds of event. PAUSE: no call is running any more. STOP: the turn is over. END: so is all that its
# subagents were doing, as when the agent is interrupted or closed. RECORD only brings more of the transcript.
START, PROMPT, BEFORE, AFTER, PAUSE, STOP, END, RECORD = KINDS = (
    "start", "prompt", "before", "after", "pause", "stop", "end", "record",
)  # fmt: skip
SETTINGS = "settings"  # one more kind, which only some agents have: their settings have changed on disk
# Kinds of call. A tool that we do not know is OTHER, and may write anywhere.
EDIT, SHELL, MCP, READ, OTHER = CALL_KINDS = "edit", "shell", "mcp", "read", "other"
# Decisions. There is no "allow": that is for the agent and its user to say.
NO_OPINION, ASK, DENY = "", "ask", "deny"

Json = Mapping[str, Any]


class Call(NamedTuple):
    tool: str
    input: object
    id: str = ""  # if the agent gives one
    kind: str = OTHER
    command: str = ""
    files: Sequence[str] = ()  # as the agent wrote them
    directory: str = ""  # where the command runs, if not where the agent is
    is_patch: bool = False  # its files are named throughout its text
    mcp_name: str = ""  # SERVER/TOOL


class Event(NamedTuple):
    kind: str
    name: str  # the agent's own word for it
    agent: str
    conversation: str
    directory: str = ""
    subagent: str = ""
    transcript: str = ""  # the file where the agent keeps the conversation
    records: Sequence[object] = ()  # more of the conversation, from an agent that keeps no such file
    starts_over: bool = False  # these records replace all earlier ones
    prompt: str = ""
    is_follow_up: bool = False  # for PROMPT: no person sent it, and it carries on the turn
    position: int | None = None  # for a PROMPT that was found in the transcript: how many bytes come before it
    call: Call | None = None
    exit: int | None = None
    was_refused: bool = False  # for AFTER: the call was not allowed to run
    is_complete: bool = False  # every call that ran before this event has reported its end
    can_ask: bool = False  # the agent would put a question to a person
    can_hear: bool = False  # the answer's context would reach the model

    def files_of(self, call: Call) -> list[str]:
        """Absolute, with symlinks followed."""
        real = (os.path.realpath(os.path.join(self.directory, os.path.expanduser(each))) for each in call.files)
        return list(dict.fromkeys(real))


class Answer(NamedTuple):
    decision: str = NO_OPINION
    reason: str = ""
    context: str = ""  # for the model
    warning: str = ""  # for the person


class UnknownShapeError(Exception):
    """A payload is not as the agent's protocol has it. The message says how, and holds none of its values."""


def text(value: object) -> str:
    """A field that should be a string, made fit for a path or the journal. Anything else is empty."""
    return value.replace("\0", "").encode(errors="replace").decode() if isinstance(value, str) else ""


def table(value: object) -> Json:
    """A field that should be a JSON object. Anything else is empty."""
    return value if isinstance(value, dict) else {}


def array(value: object) -> Sequence[Any]:
    """A field that should be a JSON array. Anything else is empty."""
    return value if isinstance(value, list) else ()
