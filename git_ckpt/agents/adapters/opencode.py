"""OpenCode. It has no command hooks and no transcript file, so hooks/opencode.js sends our own events.

From version 1, a record is `{"session": ...}`, `{"message": ...}` or `{"part": ...}`. From version 2, it is the
session's `{"info": ...}`, or a message as `{"entry": ...}`. A later record replaces an earlier one of its id.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from git_ckpt.agents.adapters.base import Fork, Line, Original, Place
from git_ckpt.agents.adapters.neutral import Neutral
from git_ckpt.agents.events import Json, array, table, text
from git_ckpt.agents.settings import Obstacle
from git_ckpt.platform import files

_ID_KEYS = ("id", "sessionID", "messageID", "parentID", "tail_start_id")
_ORDERED = 16  # the start of an id is its kind and its time, by which OpenCode sorts; the rest is random


class Opencode(Neutral):
    name, title = "opencode", "OpenCode"
    tested_version = "2.2.5"
    shell_tools = ("bash", "shell")
    edit_tools = ("edit", "write", "multiedit", "apply_patch", "patch")
    read_tools = (
        "read", "glob", "grep", "list", "lsp", "webfetch", "websearch", "codesearch", "todowrite", "todoread", "task",
        "skill", "question", "plan_enter", "plan_exit", "invalid", "subagent",
    )  # fmt: skip
    mcp_pattern = r"(.+?)_(.+)"
    project_file = ".opencode/plugins/git-ckpt.js"
    plugin = "opencode.js"

    def user_file(self) -> str:
        return f"{files.config_home()}/opencode/plugins/git-ckpt.js"

    def obstacles_of_version(self, version: str | None, installed_at: str) -> Iterator[Obstacle]:
        yield from super().obstacles_of_version(version, installed_at)
        is_for_both = b"export default" in (files.read_if_present(installed_at) or b"")
        if not (is_for_both or (version or "").startswith("1.")):
            detail = f"OpenCode 2 does not run {installed_at}, which was written for version 1"
            yield Obstacle(detail, "install the hooks again", is_certain=version is not None)

    def line(self, record: Json) -> Line:
        if entry := table(record.get("entry")):
            calls = [part for part in map(table, array(entry.get("content"))) if part.get("type") == "tool"]
            return Line(
                is_model=entry.get("type") == "assistant",
                is_prompt=entry.get("type") == "user",
                calls=[text(call.get("id")) for call in calls],
                results=[text(call.get("id")) for call in calls if _is_done(call)],
            )
        message = table(record.get("message"))
        part = table(record.get("part"))
        if part.get("type") == "tool":
            ids = [text(part.get("callID"))]
            return Line(results=ids) if _is_done(part) else Line(is_model=True, calls=ids)
        return Line(is_model=message.get("role") == "assistant" and not message.get("finish"))

    def fork(self, original: Original, place: Place) -> Fork:
        latest: dict[str, dict[str, Json]] = {kind: {} for kind in ("session", "message", "part", "info", "entry")}
        for line in original.content.splitlines():
            with suppress(ValueError, KeyError):
                for kind, value in table(json.loads(line)).items():
                    latest[kind][text(table(value).get("id"))] = table(value)
        if original.id not in latest["session"] | latest["info"]:
            return super().fork(original, place)
        # An import skips each id that it knows already.
        fresh = {id: id[:_ORDERED] + os.urandom(7).hex() for each in latest.values() for id in each}

        def renamed(value: Json) -> dict[str, Any]:
            return {key: fresh.get(text(each), each) if key in _ID_KEYS else each for key, each in value.items()}

        if original.id in latest["info"]:
            info = {**renamed(latest["info"][original.id]), "location": {"directory": place.directory}}
            return _as_import(place, info, [*map(renamed, latest["entry"].values())], ["opencode", "session", "import"])
        messages: dict[str, dict[str, Any]] = {
            id: {"info": renamed(message), "parts": []} for id, message in sorted(latest["message"].items())
        }
        for _, part in sorted(latest["part"].items()):
            if message := messages.get(text(part.get("messageID"))):
                message["parts"].append(renamed(part))
        session = {**renamed(latest["session"][original.id]), "directory": place.directory}
        return _as_import(place, session, [*messages.values()], ["opencode", "import"])


def _is_done(call: Json) -> bool:
    return table(call.get("state")).get("status") in ("completed", "error")


def _as_import(place: Place, session: Json, messages: Sequence[Json], importer: Sequence[str]) -> Fork:
    path = f"{place.spare}/{session['id']}.json"
    resume = [[*importer, path], ["opencode", "--session", session["id"]]]
    return Fork(session["id"], {path: json.dumps({"info": session, "messages": messages}).encode()}, resume)


ADAPTER = Opencode()
