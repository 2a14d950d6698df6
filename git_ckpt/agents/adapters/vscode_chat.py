"""The agent in VS Code's chat. Written from its source: no real one has been run against this.

It runs the hooks that are installed for Copilot CLI and for Claude Code, and speaks to both as Claude Code does.
"""

from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters import VSCODE
from git_ckpt.agents.adapters.claude_style import ClaudeStyle
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Call, Event, Json, array, table, text


class VscodeChat(ClaudeStyle):
    name, title = VSCODE, "VS Code's agent"
    reports_interruption = False
    events: ClassVar = {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "SubagentStop": STOP,
        "Stop": STOP,
        "SessionEnd": END,
    }
    shell_tools = ("run_in_terminal", "send_to_terminal")
    edit_tools = (
        "create_file", "insert_edit_into_file", "replace_string_in_file", "multi_replace_string_in_file",
        "edit_notebook_file", "apply_patch",
    )  # fmt: skip
    read_tools = (
        "read_file", "list_dir", "file_search", "grep_search", "semantic_search", "search_workspace_symbols",
        "list_code_usages", "get_errors", "get_changed_files", "fetch_webpage", "github_repo", "get_terminal_output",
        "get_task_output", "terminal_last_command", "terminal_selection", "manage_todo_list", "runSubagent", "memory",
    )  # fmt: skip
    mcp_pattern = r"mcp_([^_]*)_?(.+)"

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        # `name` may be Copilot CLI's for the event. Versions differ in how they spell these two keys.
        event = self.event(payload, text(payload.get("hook_event_name") or payload.get("hookEventName")))
        return event._replace(conversation=event.conversation or text(payload.get("sessionId")), can_ask=True)

    def call(self, tool: str, input: object, id: str = "") -> Call:
        call = super().call(tool, input, id)
        files = [text(table(each).get("filePath")) for each in array(table(input).get("replacements"))]
        return call._replace(files=files, is_patch=True) if files and all(files) else call


ADAPTER = VscodeChat()
