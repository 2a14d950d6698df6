"""OpenCode. It has no command hooks and no transcript file, so hooks/opencode.js sends our own events.

A record is `{"session": ...}`, `{"message": ...}` or `{"part": ...}`, and a later one replaces an earlier of its id.
"""

import json
import os
from contextlib import suppress
from typing import Any

from git_ckpt.agents.adapters.base import Fork, Line, Original, Place
from git_ckpt.agents.adapters.neutral import Neutral
from git_ckpt.agents.events import Json, table, text
from git_ckpt.platform import files

_ID_KEYS = ("id", "sessionID", "messageID", "parentID", "tail_start_id")
_ORDERED = 16  # the start of an id is its kind and its time, by which OpenCode sorts; the rest is random


class Opencode(Neutral):
    name, title = "opencode", "OpenCode"
    shell_tools = ("bash",)
    edit_tools = ("edit", "write", "multiedit", "apply_patch")
    read_tools = (
        "read", "glob", "grep", "list", "lsp", "webfetch", "websearch", "codesearch", "todowrite", "todoread", "task",
        "skill", "question", "plan_enter", "plan_exit", "invalid",
    )  # fmt: skip
    mcp_pattern = r"(.+?)_(.+)"
    project_file = ".opencode/plugins/git-ckpt.js"
    plugin = "opencode.js"

    def user_file(self) -> str:
        return f"{files.config_home()}/opencode/plugins/git-ckpt.js"

    def line(self, record: Json) -> Line:
        message = table(record.get("message"))
        part = table(record.get("part"))
        if part.get("type") == "tool":
            ids = [text(part.get("callID"))]
            is_done = table(part.get("state")).get("status") in ("completed", "error")
            return Line(results=ids) if is_done else Line(is_model=True, calls=ids)
        return Line(is_model=message.get("role") == "assistant" and not message.get("finish"))

    def fork(self, original: Original, place: Place) -> Fork:
        latest: dict[str, dict[str, Json]] = {"session": {}, "message": {}, "part": {}}
        for line in original.content.splitlines():
            with suppress(ValueError, KeyError):
                for kind, value in table(json.loads(line)).items():
                    latest[kind][text(table(value).get("id"))] = table(value)
        if original.id not in latest["session"]:
            return super().fork(original, place)
        # An import skips each id that it knows already.
        fresh = {id: id[:_ORDERED] + os.urandom(7).hex() for each in latest.values() for id in each}

        def renamed(value: Json) -> dict[str, Any]:
            return {key: fresh.get(text(each), each) if key in _ID_KEYS else each for key, each in value.items()}

        messages: dict[str, dict[str, Any]] = {
            id: {"info": renamed(message), "parts": []} for id, message in sorted(latest["message"].items())
        }
        for _, part in sorted(latest["part"].items()):
            if message := messages.get(text(part.get("messageID"))):
                message["parts"].append(renamed(part))
        session = {**renamed(latest["session"][original.id]), "directory": place.directory}
        path = f"{place.spare}/{session['id']}.json"
        export = {"info": session, "messages": [*messages.values()]}
        resume = [["opencode", "import", path], ["opencode", "--session", session["id"]]]
        return Fork(session["id"], {path: json.dumps(export).encode()}, resume)


ADAPTER = Opencode()
