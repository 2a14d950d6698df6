"""Cursor. Written from its documentation: no real one has been run against this."""

import os
from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import TIMEOUT, Adapter
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Answer, Call, Event, Json, array, text


class Cursor(Adapter):
    name, title = "cursor", "Cursor"
    # One call can raise both a general event and a special one. Only the special ones can ask, and they have no id,
    # so no call is given an id and the two are matched by what they do.
    events: ClassVar = {
        "sessionStart": START,
        "beforeSubmitPrompt": PROMPT,
        "preToolUse": BEFORE,
        "beforeShellExecution": BEFORE,
        "beforeMCPExecution": BEFORE,
        "afterShellExecution": AFTER,
        "afterFileEdit": AFTER,
        "postToolUse": AFTER,
        "postToolUseFailure": AFTER,
        "stop": STOP,
        "sessionEnd": END,
    }
    shell_tools = ("Shell",)
    edit_tools = ("Write", "Delete")
    read_tools = ("Read", "Grep", "Glob", "Task")
    mcp_pattern = r"MCP:()(.+)"  # it does not name the server
    project_file = ".cursor/hooks.json"
    is_project_file_shared = True
    required_settings: ClassVar = {"version": 1}

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        name = name or text(payload.get("hook_event_name"))
        kind, call = self.kind_of(name), self._call(payload, name)
        return Event(
            kind,
            name,
            self.name,
            conversation=text(payload.get("conversation_id") or payload.get("session_id")),
            directory=text(payload.get("cwd") or next(iter(array(payload.get("workspace_roots"))), "")),
            transcript=text(payload.get("transcript_path")),
            prompt=text(payload.get("prompt")),
            call=call,
            exit=1 if name == "postToolUseFailure" else None,
            was_refused=payload.get("failure_type") == "permission_denied",
            # `preToolUse` takes `ask` for a yes. That is safe only for the calls whose special event asks again.
            can_ask=bool(call and (call.tool in self.shell_tools or call.mcp_name)),
            can_hear=name in ("sessionStart", "postToolUse"),
        )

    def _call(self, payload: Json, name: str) -> Call | None:
        if name.endswith("ShellExecution"):
            return self.call("Shell", {"command": payload.get("command")})
        if name == "afterFileEdit":
            return self.call("Write", {"file_path": payload.get("file_path"), "edits": payload.get("edits")})
        tool = text(payload.get("tool_name"))
        if name == "beforeMCPExecution":
            tool = "MCP:" + tool.removeprefix("MCP:")
        return self.call(tool, payload.get("tool_input")) if tool else None

    def render(self, event: Event, answer: Answer) -> Json:
        if answer.decision:
            return {"permission": answer.decision, "user_message": answer.reason, "agent_message": answer.reason}
        return {"additional_context": answer.context}

    def user_file(self) -> str:
        return os.path.expanduser("~/.cursor/hooks.json")

    def registration(self, event: str, command: str) -> Json:
        return {"command": command, "timeout": TIMEOUT}


ADAPTER = Cursor()
