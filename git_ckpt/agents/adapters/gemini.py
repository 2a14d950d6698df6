"""Gemini CLI. We never have it ask: its `ask` is undocumented, and overrides the user's rules that deny."""

import os
import re
import time
from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import TIMEOUT, Fork, Line, Original, Place, exit_in, replace_field
from git_ckpt.agents.adapters.claude import ClaudeStyle
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Answer, Event, Json, array, table, text
from git_ckpt.platform.files import home

_HOOK_CONTEXT = re.compile(r"\A<hook_context>.*?</hook_context>\s*", re.DOTALL)


class Gemini(ClaudeStyle):
    name, title = "gemini", "Gemini CLI"
    reports_interruption = False
    events: ClassVar = {
        "SessionStart": START,
        "BeforeAgent": PROMPT,
        "BeforeTool": BEFORE,
        "AfterTool": AFTER,
        "AfterAgent": STOP,
        "SessionEnd": END,
    }
    shell_tools = ("run_shell_command",)
    edit_tools = ("write_file", "replace")
    read_tools = (
        "read_file", "read_many_files", "list_directory", "glob", "grep_search", "web_fetch", "google_web_search",
        "write_todos", "update_topic", "ask_user", "enter_plan_mode", "exit_plan_mode", "activate_skill",
        "invoke_agent", "complete_task", "list_background_processes", "read_background_output",
    )  # fmt: skip
    mcp_pattern = r"mcp_([^_]*)_?(.+)"
    project_file = ".gemini/settings.json"
    is_project_file_shared = True
    advice = "Gemini CLI runs hooks only in a folder that you have trusted"

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        if (event := self.event(payload, name)) is None:
            return None
        response = table(payload.get("tool_response"))
        exit = exit_in(response.get("llmContent"), r"\nExit Code: (\d{1,3})\b") or int(bool(response.get("error")))
        prompt = _HOOK_CONTEXT.sub("", event.prompt)
        return event._replace(exit=exit, prompt=prompt, can_hear=event.kind in (START, PROMPT, AFTER))

    def render(self, event: Event, answer: Answer) -> Json:
        if answer.decision:
            return {"decision": answer.decision, "reason": answer.reason}
        return super().render(event, answer)

    def user_file(self) -> str:
        return f"{home('GEMINI_CLI_HOME', '~')}/.gemini/settings.json"

    def registration(self, event: str, command: str) -> Json:
        return {"hooks": [{"name": "git-ckpt", "type": "command", "command": command, "timeout": TIMEOUT * 1000}]}

    def line(self, record: Json) -> Line:
        if record.get("type") == "gemini":  # it is written again each time that one of its calls makes progress
            calls = [table(each) for each in array(record.get("toolCalls"))]
            return Line(is_model=True, calls=[text(each.get("id")) for each in calls])
        if record.get("type") == "user":
            responses = [table(part).get("functionResponse") for part in array(record.get("content"))]
            results = [text(table(each).get("id")) for each in responses if each]
            return Line(is_prompt=not results, results=results)
        return Line()

    def fork(self, original: Original, place: Place) -> Fork:
        content = replace_field(original.content, ["sessionId"], original.id, place.id)
        extension = os.path.splitext(original.path)[1]
        if place.directory != original.directory:  # only Gemini can say what it will call that project
            path = f"{place.spare}/{place.id}{extension}"
            return Fork(place.id, {path: content}, [["gemini", "--session-file", path]])
        name = f"session-{time.strftime('%Y-%m-%dT%H-%M', time.gmtime())}-{place.id[:8]}{extension}"
        # It will not resume a conversation that holds only its own preamble.
        preambles = content.count(b'"<session_context>')
        messages = len(re.findall(rb'"type": ?"(?:user|gemini)"', content))
        is_blank = preambles > 0 and preambles == messages
        resume = ["gemini"] if is_blank else ["gemini", "--resume", place.id]
        return Fork(place.id, {f"{os.path.dirname(original.path)}/{name}": content}, [resume])


ADAPTER = Gemini()
