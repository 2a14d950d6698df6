"""Gemini CLI. We never have it ask: its `ask` is undocumented, and overrides the user's rules that deny."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import ClassVar

from git_ckpt.agents import settings
from git_ckpt.agents.adapters.base import TIMEOUT, Fork, Line, Original, Place, exit_in, replace_field
from git_ckpt.agents.adapters.claude_style import ClaudeStyle
from git_ckpt.agents.events import AFTER, BEFORE, END, PROMPT, START, STOP, Answer, Event, Json, array, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform.files import home

_HOOK_CONTEXT = re.compile(r"\A<hook_context>.*?</hook_context>\s*", re.DOTALL)
_HOOK_NAME = "git-ckpt"


def is_trusted_by(rules_file: str, root: str) -> bool | None:
    """What a `trustedFolders.json` says of a folder, if anything. The rule with the longest path counts."""
    for path, level in sorted(settings.read(rules_file).items(), key=lambda rule: -len(rule[0])):
        if settings.is_within(root, os.path.dirname(path) if level == "TRUST_PARENT" else path):
            return text(level) != "DO_NOT_TRUST"
    return None


class Gemini(ClaudeStyle):
    name, title = "gemini", "Gemini CLI"
    tested_version = "0.72.0"
    oldest_version = "0.26.0"  # until then, hooks were off by default
    heard_at = (START, PROMPT, AFTER)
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
    is_read_from_above = False
    advice = "Gemini CLI runs hooks only in a folder that you have trusted"

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        event = self.event(payload, name)
        response = table(payload.get("tool_response"))
        exit = exit_in(response.get("llmContent"), r"\nExit Code: (\d{1,3})\b") or int(bool(response.get("error")))
        prompt = _HOOK_CONTEXT.sub("", event.prompt)
        return event._replace(exit=exit, prompt=prompt)

    def render(self, event: Event, answer: Answer) -> Json:
        if answer.decision:
            return {"decision": answer.decision, "reason": answer.reason}
        return super().render(event, answer)

    def user_file(self) -> str:
        return f"{home('GEMINI_CLI_HOME', '~')}/.gemini/settings.json"

    def obstacles(self, root: str | None, installed_at: str) -> Iterator[Obstacle]:
        system, user = "/etc/gemini-cli/settings.json", self.user_file()
        layers = [system, f"{root}/{self.project_file}", user] if root else [system, user]
        yield from settings.switch("hooksConfig.enabled", layers, is_off_when=False)
        for path in layers:
            if _HOOK_NAME in array(settings.lookup("hooksConfig.disabled", [path])[0]):
                yield Obstacle(
                    f"'hooksConfig.disabled' in {path} turns our hooks off", f"remove '{_HOOK_NAME}' from it"
                )
        has_run = os.path.exists(f"{os.path.dirname(user)}/tmp")
        trusts_all = settings.lookup("security.folderTrust.enabled", [system, user])[0] is False
        if root and has_run and not trusts_all and os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") != "true":
            is_trusted = is_trusted_by(f"{os.path.dirname(user)}/trustedFolders.json", root)
            yield from settings.distrust(
                self.title, is_trusted, "start it here, and trust the folder under /permissions"
            )

    def registration(self, event: str, command: str) -> Json:
        return {"hooks": [{"name": _HOOK_NAME, "type": "command", "command": command, "timeout": TIMEOUT * 1000}]}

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
