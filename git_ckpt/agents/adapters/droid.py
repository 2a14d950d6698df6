"""Factory Droid. A call that fails and the prompt of `droid exec` fire no hook, so we read them in its transcript."""

import os
from collections.abc import Iterator, Mapping
from typing import ClassVar

from git_ckpt.agents import settings, transcripts
from git_ckpt.agents.adapters.base import Fork, Line, Original, Place, command_line, exit_in, replace_field
from git_ckpt.agents.adapters.claude_style import ClaudeStyle, blocks_of, line_of_message
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Event, Json, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home

_EXIT = r"\[Process exited with code (\d{1,3})\]"


class Droid(ClaudeStyle):
    name, title = "droid", "Factory Droid"
    tested_version = "0.225.2"
    reports_interruption = False
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "Stop": STOP,
        "SessionEnd": END,
    }
    heard_at = (START, PROMPT, AFTER)
    shell_tools = ("Execute",)
    edit_tools = ("Create", "Edit", "ApplyPatch")
    read_tools = (
        "Read", "LS", "Grep", "Glob", "WebSearch", "FetchUrl", "TodoWrite", "AskUser", "ExitSpecMode", "Task",
        "TaskOutput", "TaskStop", "ToolSearch", "Skill",
    )  # fmt: skip
    mcp_pattern = r"(.+?)___(.+)"
    project_file = ".factory/hooks.json"
    is_project_file_shared = True
    hooks_path = ()

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        event = self.event(payload, name)
        can_ask = event.kind == BEFORE and "exec" not in command_line(environment, self.name)
        return event._replace(exit=0 if event.kind == AFTER else None, can_ask=can_ask)

    def unannounced(self, event: Event, since: float) -> list[Event]:
        found: list[Event] = []
        failures: dict[str, int] = {}  # exit statuses, by the ids of calls that are further up
        for position, record in transcripts.newest_records(event.transcript):
            is_new = (self.time_of(record) or since) >= since
            if not (is_new or failures):
                break
            for result in blocks_of(record, "tool_result") if is_new else ():
                if result.get("is_error") and (exit := exit_in(result.get("content"), _EXIT)):
                    failures[text(result.get("tool_use_id"))] = exit
            for use in blocks_of(record, "tool_use"):
                if exit := failures.pop(text(use.get("id")), 0):
                    call = self.call(text(use.get("name")), use.get("input"))
                    found.append(event._replace(kind=AFTER, call=call, exit=exit))
            if is_new and self.line(record).is_prompt:
                prompt = "\n".join(text(block.get("text")) for block in blocks_of(record, "text"))
                found.append(event._replace(kind=PROMPT, call=None, prompt=prompt, position=position))
                break
        return found[::-1]

    def user_file(self) -> str:
        return f"{home('FACTORY_HOME_OVERRIDE', '~')}/.factory/hooks.json"

    def harm_of_creating(self, path: str) -> Obstacle | None:
        directory = os.path.dirname(path)
        hooks, source = settings.lookup("hooks", [f"{directory}/settings{each}.json" for each in (".local", "")])
        if not hooks and os.path.exists(former := f"{directory}/hooks/hooks.json"):
            hooks, source = True, former
        detail = f"{self.title} would ignore the hooks in {source} once {path} exists"
        return Obstacle(detail, "move them to that file first") if hooks else None

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        directories = [f"{root}/.factory"] if root else []
        directories.append(os.path.dirname(self.user_file()))
        names = ("hooks.json", "settings.local.json", "settings.json")
        return settings.switch("hooksDisabled", [f"{directory}/{name}" for directory in directories for name in names])

    def line(self, record: Json) -> Line:
        message = table(record.get("message"))
        is_its_own = message.get("visibility") == "user_only" or text(record.get("id")).startswith("context-")
        return Line() if is_its_own else line_of_message(record, message.get("role"))

    def fork(self, original: Original, place: Place) -> Fork:
        project = os.path.dirname(original.path)
        if place.directory != original.directory:
            project = f"{os.path.dirname(project)}/{place.directory.replace('/', '-')}"
        content = replace_field(original.content, ["id"], original.id, place.id)
        content = replace_field(content, ["cwd"], original.directory, place.directory)
        return Fork(place.id, {f"{project}/{place.id}.jsonl": content}, [["droid", "--resume", place.id]])


ADAPTER = Droid()
