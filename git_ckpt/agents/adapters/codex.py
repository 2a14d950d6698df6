"""Codex CLI. It cannot ask: it takes `ask` for a failed hook, and runs the call."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import ClassVar

from git_ckpt.agents import settings
from git_ckpt.agents.adapters.base import Fork, Line, Original, Place, replace_field
from git_ckpt.agents.adapters.claude_style import ClaudeStyle
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Call, Event, Json, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home


class Codex(ClaudeStyle):
    name, title = "codex", "Codex"
    tested_version = "0.177.3"
    oldest_version = "0.124.0"  # until then, hooks were off by default and did not see `apply_patch`
    has_unseen_input = True  # `write_stdin`
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "SubagentStop": STOP,
        "Stop": STOP,
        "Interrupt": END,
        "SessionEnd": END,
    }
    shell_tools = ("Bash",)
    edit_tools = ("apply_patch",)
    read_tools = (
        "view_image", "update_plan", "tool_search", "request_user_input", "list_agent_models", "spawn_agent",
        "followup_task", "send_message", "interrupt_agent", "list_agents",
        "send_input", "wait_agent", "resume_agent", "close_agent", "list_mcp_resources", "read_mcp_resource",
    )  # fmt: skip
    project_file = ".codex/hooks.json"
    is_project_file_shared = True
    advice = "Codex skips a hook until you have trusted it: start Codex and review them under /hooks"
    writes_late = True

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        return None if payload.get("review_only") else self.event(payload, name)

    def call(self, tool: str, input: object, id: str = "") -> Call:
        return super().call(tool.removeprefix("collaboration"), input, id)  # a namespace, joined on with no separator

    def user_file(self) -> str:
        return f"{home('CODEX_HOME', '~/.codex')}/hooks.json"

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        users = f"{home('CODEX_HOME', '~/.codex')}/config.toml"
        layers = [f"{root}/.codex/config.toml", users] if root else [users]
        for key in ("features.hooks", "features.codex_hooks"):
            yield from settings.switch(key, layers, is_off_when=False)
        if not (config := settings.read(users)):
            return
        if root and installed_at != self.user_file():
            level = table(table(config.get("projects")).get(root)).get("trust_level")
            is_trusted = None if level is None else level == "trusted"
            yield from settings.distrust(self.title, is_trusted, f"trust it under [projects] in {users}")
        # Each hook has a record under FILE:EVENT:GROUP:HANDLER. Only Codex can tell whether its hash is out of date.
        states = table(table(config.get("hooks")).get("state"))
        allowed = {key.rsplit(":", 2)[0] for key, state in states.items() if _is_allowed(table(state))}
        if skipped := [event for event in self.events if f"{installed_at}:{_snake_case(event)}" not in allowed]:
            detail = f"Codex skips the hooks that you have not trusted or have turned off: {', '.join(skipped)}"
            yield Obstacle(detail, "start Codex and review them under /hooks")

    def registration(self, event: str, command: str) -> Json:
        if self.events[event] == END:  # Codex allows these hooks 3 seconds at most
            return {"hooks": [{"type": "command", "command": command, "timeout": 3}]}
        return super().registration(event, command)

    def line(self, record: Json) -> Line:
        item = table(record.get("payload")) if record.get("type") == "response_item" else {}
        kind = text(item.get("type"))
        ids = [text(item["call_id"])] if item.get("call_id") else []
        if kind.endswith("_output"):
            return Line(results=ids)
        is_model = bool(ids) or kind == "reasoning" or item.get("role") == "assistant"
        return Line(is_model, is_prompt=item.get("role") == "user", calls=ids)

    def fork(self, original: Original, place: Place) -> Fork:
        name = f"rollout-{time.strftime('%Y-%m-%dT%H-%M-%S')}-{place.id}.jsonl"
        content = replace_field(original.content, ["id", "session_id", "thread_id"], original.id, place.id)
        content = replace_field(content, ["cwd"], original.directory, place.directory)  # or it would go back there
        resume = ["codex", "resume", place.id]
        return Fork(place.id, {f"{os.path.dirname(original.path)}/{name}": content}, [resume])


def _is_allowed(state: Json) -> bool:
    return bool(state.get("trusted_hash")) and state.get("enabled") is not False


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()


ADAPTER = Codex()
