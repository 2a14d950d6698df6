"""Claude Code."""

import os
import re
from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import Adapter, Fork, Line, Original, Place, exit_in, replace_field
from git_ckpt.agents.events import (
    AFTER,
    BEFORE,
    END,
    PAUSE,
    PROMPT,
    START,
    STOP,
    Answer,
    Event,
    Json,
    array,
    table,
    text,
)
from git_ckpt.platform.files import home


class ClaudeStyle(Adapter):
    """The payloads and answers that Claude Code defined, and that others have taken up."""

    warning_key = "systemMessage"

    def event(self, payload: Json, name: str) -> Event | None:
        name = name or text(payload.get("hook_event_name"))
        if (kind := self.events.get(name)) is None:
            return None
        tool = text(payload.get("tool_name"))
        return Event(
            kind,
            name,
            self.name,
            conversation=text(payload.get("session_id")),
            directory=text(payload.get("cwd")),
            subagent=text(payload.get("agent_id")),
            transcript=text(payload.get("transcript_path")),
            prompt=text(payload.get("prompt")),
            call=self.call(tool, payload.get("tool_input"), text(payload.get("tool_use_id"))) if tool else None,
            can_hear=kind in (START, PROMPT, BEFORE, AFTER),
        )

    def render(self, event: Event, answer: Answer) -> Json:
        output = {"hookEventName": event.name}
        if answer.decision:
            output |= {"permissionDecision": answer.decision, "permissionDecisionReason": answer.reason}
        if answer.context:
            output["additionalContext"] = answer.context
        return {"hookSpecificOutput": output}


class Claude(ClaudeStyle):
    name, title = "claude", "Claude Code"
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "PostToolUseFailure": AFTER,
        "PostToolBatch": PAUSE,
        "SubagentStop": STOP,
        "Stop": STOP,
        "Interrupt": END,
        "SessionEnd": END,
    }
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

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        # Cursor and Copilot run the hooks in Claude Code's settings as well as their own.
        is_another_agent = "cursor_version" in payload or ("timestamp" in payload and environment.get("COPILOT_CLI"))
        if is_another_agent or (event := self.event(payload, name)) is None:
            return None
        exit = 0 if event.name == "PostToolUse" else None
        if event.name == "PostToolUseFailure":
            exit = exit_in(text(payload.get("error"))[:20], r"^Exit code (\d{1,3})\b") or 1
        is_unattended = (
            environment.get("CLAUDE_CODE_SESSION_ATTENDED") == "0" or payload.get("permission_mode") == "dontAsk"
        )
        is_complete = event.kind in (PAUSE, STOP) or payload.get("reason") == "permission_denied"
        return event._replace(exit=exit, can_ask=not is_unattended, is_complete=is_complete)

    def user_file(self) -> str:
        return f"{home('CLAUDE_CONFIG_DIR', '~/.claude')}/settings.json"

    def line(self, record: Json) -> Line:
        blocks = [table(block) for block in array(table(record.get("message")).get("content"))]
        if record.get("type") == "call-started":
            return Line(is_model=True, calls=[text(record.get("toolUseId"))])
        if record.get("type") == "assistant":
            return Line(
                is_model=True, calls=[text(each.get("id")) for each in blocks if each.get("type") == "tool_use"]
            )
        if record.get("type") == "user":
            results = [text(each.get("tool_use_id")) for each in blocks if each.get("type") == "tool_result"]
            return Line(is_prompt=not results and not record.get("isMeta"), results=results)
        return Line()

    def fork(self, original: Original, place: Place) -> Fork:
        project = os.path.dirname(original.path)
        if place.directory != original.directory:
            # A longer name gets a hash that we cannot make, but the lookup tries every project.
            project = f"{os.path.dirname(project)}/{re.sub(r'[^A-Za-z0-9]', '-', place.directory)[:200]}"
        content = replace_field(original.content, ["sessionId"], original.id, place.id)
        return Fork(place.id, {f"{project}/{place.id}.jsonl": content}, [["claude", "--resume", place.id]])


ADAPTER = Claude()
