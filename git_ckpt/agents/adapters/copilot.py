"""GitHub Copilot CLI."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import ClassVar

from git_ckpt.agents import settings
from git_ckpt.agents.adapters import VSCODE
from git_ckpt.agents.adapters.base import (
    TIMEOUT,
    Adapter,
    Fork,
    Line,
    Original,
    Place,
    command_line,
    exit_in,
    replace_field,
)
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Answer, Event, Json, array, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home

# Its payloads do not name their event, but the first of these fields that one has gives it away.
_EVENT_BY_FIELD = {
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "prompt": "userPromptSubmitted",
    "stopReason": "agentStop",
    "source": "sessionStart",
    "reason": "sessionEnd",
}


# Without a person, Copilot turns a question into a refusal that gives no reason and cannot be approved.
_HEADLESS = {"-p", "--prompt", "--autopilot"}


class Copilot(Adapter):
    name, title = "copilot", "Copilot CLI"
    tested_version = "1.0.102"
    reports_interruption = False
    events: ClassVar = {
        "sessionStart": START,
        "userPromptSubmitted": PROMPT,
        "preToolUse": BEFORE,
        "postToolUse": AFTER,
        "postToolUseFailure": AFTER,
        "agentStop": STOP,
        "sessionEnd": END,
    }
    shell_tools = ("bash", "powershell")
    edit_tools = ("create", "edit", "str_replace_editor", "apply_patch")
    read_tools = (
        "view", "grep", "rg", "glob", "web_fetch", "web_search", "ask_user", "report_intent", "skill", "sql",
        "session_store_sql", "task", "read_agent", "write_agent", "list_agents", "list_bash",
        "fetch_copilot_cli_documentation",
    )  # fmt: skip
    mcp_pattern = r"(.+)-(.+)"  # its own tools have no dash
    project_file = ".github/hooks/git-ckpt.json"
    required_settings: ClassVar = {"version": 1}
    advice = "Copilot CLI runs a repository's hooks only in a folder that you have trusted"
    writes_late = True

    def speaker(self, payload: Json, environment: Mapping[str, str]) -> str:
        return VSCODE if "hookEventName" in payload or "hook_event_name" in payload else self.name

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        name = name or next((event for key, event in _EVENT_BY_FIELD.items() if key in payload), "")
        kind = self.kind_of(name)
        tool = text(payload.get("toolName"))
        input = payload.get("toolArgs")
        if isinstance(input, str):
            with suppress(ValueError, RecursionError):
                input = json.loads(input)
        conversation = text(payload.get("parentAgentId") or payload.get("sessionId"))
        directory = environment.get("COPILOT_HOME") or f"{environment.get('HOME')}/.copilot"
        result = table(payload.get("toolResult"))
        exit = exit_in(result.get("textResultForLlm"), r"with exit code (\d{1,3})>")
        return Event(
            kind,
            name,
            self.name,
            conversation,
            directory=text(payload.get("cwd")),
            subagent=text(payload.get("agentId")),
            transcript=text(payload.get("transcriptPath")) or f"{directory}/session-state/{conversation}/events.jsonl",
            prompt=text(payload.get("prompt")),
            call=self.call(tool, input) if tool else None,
            exit=exit or int(result.get("resultType") != "success"),
            is_complete=payload.get("stopReason") == "end_turn",
            can_ask=kind == BEFORE and not _HEADLESS & command_line(environment, self.name),
            can_hear=name in ("sessionStart", "userPromptSubmitted", "postToolUse"),
        )

    def render(self, event: Event, answer: Answer) -> Json:
        if answer.decision:
            return {"permissionDecision": answer.decision, "permissionDecisionReason": answer.reason}
        return {"additionalContext": answer.context}

    def user_file(self) -> str:
        return f"{home('COPILOT_HOME', '~/.copilot')}/hooks/git-ckpt.json"

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        directory = home("COPILOT_HOME", "~/.copilot")
        of_project = [f"{root}/.github/copilot/settings{each}.json" for each in (".local", "")] if root else []
        yield from settings.switch("disableAllHooks", [*of_project, f"{directory}/settings.json"])
        yield from settings.switch("disableAllHooks", [installed_at])
        if root and installed_at != self.user_file() and (state := settings.read(f"{directory}/config.json")):
            folders = map(text, array(state.get("trustedFolders") or state.get("trusted_folders")))
            is_trusted = any(settings.is_within(root, folder) for folder in folders if folder)
            yield from settings.distrust(
                self.title, is_trusted or None, "start it here, and have it remember the folder"
            )

    def registration(self, event: str, command: str) -> Json:
        return {"type": "command", "bash": command, "timeoutSec": TIMEOUT}

    def line(self, record: Json) -> Line:
        kind = record.get("type")
        data = table(record.get("data"))
        if record.get("agentId") or data.get("parentToolCallId"):  # a subagent's
            return Line()
        if kind in ("assistant.turn_start", "assistant.message"):
            requests = array(data.get("toolRequests"))
            return Line(is_model=True, calls=[text(table(each).get("toolCallId")) for each in requests])
        if kind == "tool.execution_complete":
            return Line(results=[text(data.get("toolCallId"))])
        return Line(is_prompt=kind == "user.message")

    def fork(self, original: Original, place: Place) -> Fork:
        directory = f"{os.path.dirname(os.path.dirname(original.path))}/{place.id}"
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        about = f"id: {place.id}\ncwd: {json.dumps(place.directory)}\ncreated_at: {now}\nupdated_at: {now}\n"
        files = {
            f"{directory}/events.jsonl": replace_field(original.content, ["sessionId"], original.id, place.id),
            f"{directory}/workspace.yaml": about.encode(),
        }
        return Fork(place.id, files, [["copilot", f"--resume={place.id}"]])


ADAPTER = Copilot()
