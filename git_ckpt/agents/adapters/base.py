"""What an adapter has to say about its agent: its events, its settings and its transcripts."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, NamedTuple

from git_ckpt.agents.events import EDIT, MCP, OTHER, READ, SHELL, Answer, Call, Event, Json, table, text

# Seconds. The client keeps the real deadline, and must get to say "deny" before the agent gives up on it.
TIMEOUT = 630

_PATH_KEYS = ("file_path", "filePath", "notebook_path", "path")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)


class Line(NamedTuple):
    """What one record of a transcript does to the conversation."""

    is_model: bool = False  # it is part of the model's reply
    is_prompt: bool = False
    calls: Collection[str] = ()  # the ids of the calls that it proposes,
    results: Collection[str] = ()  # and of those that it answers


class Original(NamedTuple):
    """A conversation, cut where its fork is to end."""

    id: str
    path: str
    directory: str  # where it ran
    content: bytes


class Place(NamedTuple):
    """Where a fork goes."""

    id: str  # a new UUID
    directory: str  # where the agent will run
    spare: str  # a private directory, for a file that the agent has no place for


class Fork(NamedTuple):
    id: str
    files: Mapping[str, bytes]  # the transcript comes first
    resume: Sequence[Sequence[str]] = ()  # commands to run in turn; none if the agent cannot resume it


class Adapter(ABC):
    name: ClassVar[str]
    title: ClassVar[str]

    events: ClassVar[Mapping[str, str]]  # the agent's names for the events that we register for, and their kinds
    reports_interruption: ClassVar[bool] = True  # some event ends a turn that the user has cut short
    shell_tools: ClassVar[Collection[str]] = ()
    edit_tools: ClassVar[Collection[str]] = ()
    # Tools that write nothing in a workspace. Those that start a subagent count, since its calls have hooks.
    read_tools: ClassVar[Collection[str]] = ()
    mcp_pattern: ClassVar[str] = r"mcp__(.+?)__(.+)"  # an MCP call's server and tool

    warning_key: ClassVar[str] = ""  # the field of a hook's output that the agent shows to the person

    project_file: ClassVar[str] = ""
    is_project_file_shared: ClassVar[bool] = False  # teams commit it, and the agent has no private one
    required_settings: ClassVar[Json] = {}
    plugin: ClassVar[str] = ""  # a file of hooks/ that is installed instead of settings
    shell_prefix_variable: ClassVar[str] = ""  # in its settings' `env`: a program that starts each shell command
    advice: ClassVar[str] = ""  # what is left to do after installing

    writes_late: ClassVar[bool] = False  # its transcript can lag its hooks, and its records have a timestamp

    @abstractmethod
    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        """None for an event that is none of our business. `name` is the event's, if the hook was told it.

        `environment` has the few variables that the client passes on, and the pid of its `parent`.
        """

    @abstractmethod
    def render(self, event: Event, answer: Answer) -> Json | None:
        """What the hook prints, given an answer that is not empty."""

    def call(self, tool: str, input: object, id: str = "") -> Call:
        fields = table(input)
        if tool in self.shell_tools:
            directory = text(fields.get("workdir") or fields.get("dir_path") or fields.get("working_directory"))
            return Call(tool, input, id, SHELL, text(fields.get("command")), directory=directory)
        if tool in self.edit_tools:
            if files := [text(fields[key]) for key in _PATH_KEYS if text(fields.get(key))]:
                return Call(tool, input, id, EDIT, files=files)
            patch = text(input) or text(fields.get("patchText") or fields.get("input") or fields.get("command"))
            return Call(tool, input, id, EDIT, files=_PATCHED.findall(patch), is_patch=True)
        if tool in self.read_tools:
            return Call(tool, input, id, READ)
        if mcp := re.fullmatch(self.mcp_pattern, tool):
            return Call(tool, input, id, MCP, mcp_name="/".join(mcp.groups()))
        command = text(fields.get("command"))  # a tool that is new to us must not be a way past the gate
        return Call(tool, input, id, SHELL if command else OTHER, command)

    def user_file(self) -> str:
        raise NotImplementedError

    def registration(self, event: str, command: str) -> Json:
        """What goes into the settings' list for one event."""
        return {"hooks": [{"type": "command", "command": command, "timeout": TIMEOUT}]}

    def line(self, record: Json) -> Line:
        return Line()

    def fork(self, original: Original, place: Place) -> Fork:
        """By default only a copy, for a person or a harness to read."""
        return Fork(place.id, {f"{place.spare}/{place.id}{os.path.splitext(original.path)[1]}": original.content})


def replace_field(content: bytes, keys: Sequence[str], old: str, new: str) -> bytes:
    """Changes the JSON fields that have one of these keys and exactly this value, and no other byte."""
    was, now = (json.dumps(each, ensure_ascii=False).encode(errors="replace") for each in (old, new))
    pattern = b'("(?:%s)": ?)%s' % ("|".join(keys).encode(), re.escape(was))
    return re.sub(pattern, lambda match: match[1] + now, content)


def exit_in(output: object, pattern: str) -> int | None:
    """An exit status that the agent only mentions in what it tells the model."""
    found = re.findall(pattern, output[-300:]) if isinstance(output, str) else []
    return int(found[-1]) if found else None
