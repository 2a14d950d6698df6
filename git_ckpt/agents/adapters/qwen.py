"""Qwen Code."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar

from git_ckpt.agents import settings
from git_ckpt.agents.adapters.base import TIMEOUT, Fork, Line, Original, Place, command_line, replace_field
from git_ckpt.agents.adapters.claude_style import ClaudeStyle
from git_ckpt.agents.adapters.gemini import is_trusted_by
from git_ckpt.agents.events import AFTER, BEFORE, END, PAUSE, PROMPT, START, STOP, Event, Json, array, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home

_HEADLESS = {"-p", "--prompt"}  # it then turns a question into a refusal, which cannot be approved


class Qwen(ClaudeStyle):
    name, title = "qwen", "Qwen Code"
    tested_version = "0.24.4"
    reports_interruption = False
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "PostToolUseFailure": AFTER,
        "PostToolBatch": PAUSE,
        "SubagentStop": STOP,
        "Stop": STOP,
        "StopFailure": STOP,
        "SessionEnd": END,
    }
    heard_at = (START, PROMPT, AFTER)
    exit_pattern = r"\nExit Code: (\d{1,3})\b"
    shell_tools = ("run_shell_command",)
    edit_tools = ("write_file", "edit", "notebook_edit")
    read_tools = (
        "read_file", "list_directory", "glob", "grep_search", "web_fetch", "web_search", "lsp", "todo_write", "agent",
        "list_agents", "send_message", "skill", "tool_search", "get_goal", "update_goal", "ask_user_question",
        "enter_plan_mode", "exit_plan_mode",
    )  # fmt: skip
    project_file = ".qwen/settings.json"
    is_project_file_shared = True
    is_read_from_above = False
    required_settings: ClassVar = {"$version": 4}  # or it adds this itself, and lays the file out anew

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        event = self.event(payload, name)
        prompt = text(payload.get("submitted_prompt")) or event.prompt
        only_brings_results = event.kind == PROMPT and not prompt.strip()  # it fires again after each batch of calls
        return event._replace(
            prompt=prompt,
            is_follow_up=event.is_follow_up or only_brings_results,
            is_complete=event.kind == PAUSE,
            can_ask=event.kind == BEFORE and not _HEADLESS & command_line(environment, self.name),
        )

    def user_file(self) -> str:
        return f"{home('QWEN_HOME', '~/.qwen')}/settings.json"

    def registration(self, event: str, command: str) -> Json:
        # Versions differ in the unit of a small number, but all take a large one for milliseconds.
        return {"hooks": [{"type": "command", "command": command, "timeout": TIMEOUT * 1000}]}

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        system, user = "/etc/qwen-code/settings.json", self.user_file()
        yield from settings.switch(
            "disableAllHooks", [system, f"{root}/{self.project_file}", user] if root else [system, user]
        )
        if root and installed_at != user and settings.lookup("security.folderTrust.enabled", [system, user])[0]:
            is_trusted = is_trusted_by(f"{os.path.dirname(user)}/trustedFolders.json", root)
            yield from settings.distrust(self.title, is_trusted, "start it here, and trust the folder")

    def line(self, record: Json) -> Line:
        parts = [table(part) for part in array(table(record.get("message")).get("parts"))]

        def ids(key: str) -> list[str]:
            return [text(table(part[key]).get("id")) for part in parts if key in part]

        if record.get("type") == "assistant":
            return Line(is_model=True, calls=ids("functionCall"))
        is_users = record.get("type") == "user"
        is_notice = is_users and bool(record.get("subtype"))
        return Line(is_prompt=is_users and not is_notice, is_notice=is_notice, results=ids("functionResponse"))

    def fork(self, original: Original, place: Place) -> Fork:
        chats = os.path.dirname(original.path)
        if place.directory != original.directory:
            chats = f"{os.path.dirname(os.path.dirname(chats))}/{re.sub(r'[^A-Za-z0-9]', '-', place.directory)}/chats"
        content = replace_field(original.content, ["sessionId"], original.id, place.id)
        content = replace_field(content, ["cwd"], original.directory, place.directory)
        return Fork(place.id, {f"{chats}/{place.id}.jsonl": content}, [["qwen", "--resume", place.id]])


ADAPTER = Qwen()
