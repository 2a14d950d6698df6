"""What an adapter has to say about its agent: its events, its settings and its transcripts."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import ClassVar, NamedTuple

from git_ckpt.agents.events import (
    EDIT,
    MCP,
    OTHER,
    READ,
    SHELL,
    Answer,
    Call,
    Event,
    Json,
    UnknownShapeError,
    table,
    text,
)
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform import processes

# Seconds. The client keeps the real deadline, and must get to say "deny" before the agent gives up on it.
TIMEOUT = 630

_PATH_KEYS = ("file_path", "filePath", "notebook_path", "path")
_DIRECTORY_KEYS = ("workdir", "dir_path", "working_directory", "directory")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)


class Line(NamedTuple):
    """What one record of a transcript does to the conversation."""

    is_model: bool = False  # it is part of the model's reply
    is_prompt: bool = False
    is_notice: bool = False  # it stands where a prompt would, but no person sent it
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
    name: ClassVar[str]  # also that of its program
    title: ClassVar[str]

    tested_version: ClassVar[str] = ""  # the newest that was run with these hooks
    oldest_version: ClassVar[str] = ""  # an earlier one does not run them

    events: ClassVar[Mapping[str, str]]  # the agent's names for the events that we register for, and their kinds
    added_events: ClassVar[Collection[str]] = ()  # those that an earlier version of `install` did not register
    endless_events: ClassVar[Collection[str]] = ()  # those that begin a call whose end the agent never reports
    has_unseen_input: ClassVar[bool] = False  # it can type into a running command, and no hook hears of that
    reports_interruption: ClassVar[bool] = True  # some event ends a turn that the user has cut short
    shell_tools: ClassVar[Collection[str]] = ()
    edit_tools: ClassVar[Collection[str]] = ()
    # Tools that write nothing in a workspace. Those that start a subagent count, since its calls have hooks.
    read_tools: ClassVar[Collection[str]] = ()
    mcp_pattern: ClassVar[str] = r"mcp__(.+?)__(.+)"  # an MCP call's server and tool

    warning_key: ClassVar[str] = ""  # the field of a hook's output that the agent shows to the person

    project_file: ClassVar[str] = ""
    is_project_file_shared: ClassVar[bool] = False  # teams commit it, and the agent has no private one
    is_read_from_above: ClassVar[bool] = True  # the agent finds that file when it is started in a subdirectory
    hooks_path: ClassVar[tuple[str, ...]] = ("hooks",)  # the keys that lead to the events in its settings
    required_settings: ClassVar[Json] = {}
    plugin: ClassVar[str] = ""  # a file of hooks/ that is installed instead of settings
    shell_prefix_variable: ClassVar[str] = ""  # in its settings' `env`: a program that starts each shell command
    advice: ClassVar[str] = ""  # what is left to do after installing

    writes_late: ClassVar[bool] = False  # its transcript can lag its hooks, and its records have a timestamp

    @abstractmethod
    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        """None for an event that is none of our business. `name` is the event's, if the hook was told it.

        `environment` has the few variables that the client passes on, and the pid of its `parent`.
        It raises `UnknownShapeError` for an event that it does not know.
        """

    def speaker(self, payload: Json, environment: Mapping[str, str]) -> str:
        """The name of the adapter that is to read a payload, since some agents also run another's hooks."""
        return self.name

    def kind_of(self, name: str) -> str:
        if name not in self.events:
            raise UnknownShapeError(f"its event '{name[:40]}' is unknown" if name else "it names no event")
        return self.events[name]

    def unannounced(self, event: Event, since: float) -> list[Event]:
        """Prompts and ends of calls that fired no hook, and that the transcript has gained after a time."""
        return []

    @abstractmethod
    def render(self, event: Event, answer: Answer) -> Json | None:
        """What the hook prints, given an answer that is not empty."""

    def call(self, tool: str, input: object, id: str = "") -> Call:
        fields = table(input)
        if tool in self.shell_tools:
            directory = next((text(fields[key]) for key in _DIRECTORY_KEYS if fields.get(key)), "")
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

    def harm_of_creating(self, path: str) -> Obstacle | None:
        """Why `install` must not make this file."""
        return None

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        """What keeps the hooks in the file `installed_at` from running, in the worktree at `root` or anywhere."""
        return iter(())

    def obstacles_of_version(self, version: str | None, installed_at: str) -> Iterator[Obstacle]:
        """The same for the agent's version, if that is known."""
        if version and self.oldest_version and _numbers(version) < _numbers(self.oldest_version):
            yield Obstacle(
                f"{self.title} {version} does not run our hooks", f"update it to {self.oldest_version} or later"
            )
        elif version and self.tested_version and _numbers(version)[0] > _numbers(self.tested_version)[0]:
            detail = f"{self.title} {version} may speak another protocol than {self.tested_version}, which was tested"
            yield Obstacle(detail, "see that 'git ckpt log' shows its calls, and upgrade git ckpt if not", False)

    def line(self, record: Json) -> Line:
        return Line()

    def time_of(self, record: Json) -> float | None:
        """When a record of the transcript was made, if that says where it belongs in the conversation."""
        try:  # a stamp in whole seconds could not say on which side of a checkpoint it falls
            return datetime.strptime(text(record.get("timestamp")), "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
        except ValueError:
            return None

    def fork(self, original: Original, place: Place) -> Fork:
        """By default only a copy, for a person or a harness to read."""
        return Fork(place.id, {f"{place.spare}/{place.id}{os.path.splitext(original.path)[1]}": original.content})


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def replace_field(content: bytes, keys: Sequence[str], old: str, new: str) -> bytes:
    """Changes the JSON fields that have one of these keys and exactly this value, and no other byte."""
    was, now = (json.dumps(each, ensure_ascii=False).encode(errors="replace") for each in (old, new))
    pattern = b'("(?:%s)": ?)%s' % ("|".join(keys).encode(), re.escape(was))
    return re.sub(pattern, lambda match: match[1] + now, content)


def command_line(environment: Mapping[str, str], program: str) -> set[str]:
    """The words that the agent was started with, less the values of options. Empty if it is not that program."""
    parent = environment.get("parent", "")
    words = processes.arguments(processes.agent_process(int(parent))) if parent.isdecimal() else []
    is_program = program in " ".join(word for word in words[:3] if word == words[0] or "/" in word)
    return {word.partition("=")[0] for word in words} if is_program else set()


def exit_in(output: object, pattern: str) -> int | None:
    """An exit status that the agent only mentions in what it tells the model."""
    found = re.findall(pattern, output[-300:]) if isinstance(output, str) else []
    return int(found[-1]) if found else None
