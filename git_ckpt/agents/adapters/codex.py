"""Codex CLI. It cannot ask: it takes `ask` for a failed hook, and runs the call."""

import os
import time
from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import Fork, Line, Original, Place, replace_field
from git_ckpt.agents.adapters.claude import ClaudeStyle
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Call, Event, Json, table, text
from git_ckpt.platform.files import home


class Codex(ClaudeStyle):
    name, title = "codex", "Codex"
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


ADAPTER = Codex()
