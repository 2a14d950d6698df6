"""Claude Code."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar

from git_ckpt.agents import settings
from git_ckpt.agents.adapters import VSCODE
from git_ckpt.agents.adapters.base import Fork, Line, Original, Place, replace_field
from git_ckpt.agents.adapters.claude_style import ClaudeStyle, line_of_message
from git_ckpt.agents.events import AFTER, BEFORE, END, PAUSE, PROMPT, SETTINGS, START, STOP, Answer, Event, Json, table
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home

MANAGED_SETTINGS = (
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
)
_CALL_STARTED = re.compile(rb'^\{"type": ?"call-started".*\n', re.MULTILINE)


class Claude(ClaudeStyle):
    name, title = "claude", "Claude Code"
    tested_version = "2.1.358"
    oldest_version = "2.1.101"  # until then, one event that it did not know made it ignore the whole file
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PreSkillShellCommand": BEFORE,
        "PostToolUse": AFTER,
        "PostToolUseFailure": AFTER,
        "PostToolBatch": PAUSE,
        "SubagentStop": STOP,
        "Stop": STOP,
        "StopFailure": STOP,
        "Interrupt": END,
        "SessionEnd": END,
        "ConfigChange": SETTINGS,
    }
    added_events = ("PreSkillShellCommand", "StopFailure", "ConfigChange")
    endless_events = ("PreSkillShellCommand",)
    exit_pattern = r"^Exit code (\d{1,3})\b"
    shell_tools = ("Bash", "PowerShell")
    edit_tools = ("Write", "Edit", "MultiEdit", "NotebookEdit")
    read_tools = (
        "Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Agent", "Task", "ListAgents",
        "SendMessage", "TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "AskUserQuestion",
        "EnterPlanMode", "ExitPlanMode", "ScheduleWakeup", "ListMcpResourcesTool", "ReadMcpResourceTool",
    )  # fmt: skip
    project_file = ".claude/settings.local.json"
    shell_prefix_variable = "CLAUDE_CODE_SHELL_PREFIX"
    writes_late = True

    def speaker(self, payload: Json, environment: Mapping[str, str]) -> str:
        # Copilot CLI, Cursor and VS Code all run the hooks in Claude Code's settings. Its own payloads have no time.
        is_another_agent = "timestamp" in payload and "permission_mode" not in payload
        is_vscode = is_another_agent and "cursor_version" not in payload and not environment.get("COPILOT_CLI")
        return VSCODE if is_vscode else self.name

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        if "cursor_version" in payload or ("timestamp" in payload and environment.get("COPILOT_CLI")):
            return None  # these two are recorded by hooks of their own
        event = self.event(payload, name)
        if event.kind == SETTINGS and payload.get("source") != "local_settings":
            return None
        is_unattended = (
            environment.get("CLAUDE_CODE_SESSION_ATTENDED") == "0" or payload.get("permission_mode") == "dontAsk"
        )
        is_complete = event.kind in (PAUSE, STOP) or payload.get("reason") == "permission_denied"
        can_ask = not is_unattended and event.name not in self.endless_events  # it would refuse a skill's command
        return event._replace(can_ask=can_ask, is_complete=is_complete)

    def render(self, event: Event, answer: Answer) -> Json:
        if event.kind == SETTINGS:  # the session goes on with the settings that it had
            return {"decision": "block", "reason": answer.reason}
        return super().render(event, answer)

    def user_file(self) -> str:
        return f"{home('CLAUDE_CONFIG_DIR', '~/.claude')}/settings.json"

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        of_project = [f"{root}/{self.project_file}", f"{root}/.claude/settings.json"] if root else []
        yield from settings.switch("disableAllHooks", [*MANAGED_SETTINGS, *of_project, self.user_file()])
        yield from settings.switch("allowManagedHooksOnly", MANAGED_SETTINGS)
        if root and (state := settings.read(f"{home('CLAUDE_CONFIG_DIR', '~')}/.claude.json")):
            projects = table(state.get("projects"))
            trusted = (path for path, each in projects.items() if table(each).get("hasTrustDialogAccepted"))
            is_trusted = any(settings.is_within(root, path) for path in trusted)
            yield from settings.distrust(self.title, is_trusted or None, "start it here, and answer its question")

    def line(self, record: Json) -> Line:
        line = line_of_message(record, record.get("type"))
        if line.is_prompt and table(record.get("origin")).get("kind") == "task-notification":
            return Line(is_notice=True)
        return Line() if line.is_prompt and record.get("isMeta") else line

    def time_of(self, record: Json) -> float | None:
        """Only messages are written in order. Others, such as `call-started`, can jump ahead of them."""
        return super().time_of(record) if record.get("type") in ("user", "assistant") else None

    def fork(self, original: Original, place: Place) -> Fork:
        project = os.path.dirname(original.path)
        if place.directory != original.directory:
            # A longer name gets a hash that we cannot make, but the lookup tries every project.
            project = f"{os.path.dirname(project)}/{re.sub(r'[^A-Za-z0-9]', '-', place.directory)[:200]}"
        content = replace_field(_without_later_calls(original.content), ["sessionId"], original.id, place.id)
        return Fork(place.id, {f"{project}/{place.id}.jsonl": content}, [["claude", "--resume", place.id]])


def _without_later_calls(content: bytes) -> bytes:
    """Drops each `call-started` record that was written ahead of a call which the fork does not have."""
    answered = set(re.findall(rb'"tool_use_id": ?("[^"]*")', content))

    def if_answered(record: re.Match[bytes]) -> bytes:
        id = re.search(rb'"toolUseId": ?("[^"]*")', record[0])
        return record[0] if id and id[1] in answered else b""

    return _CALL_STARTED.sub(if_answered, content)


ADAPTER = Claude()
