"""Our own JSON event, for any harness. docs/reference/agent-events.md defines it."""

from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import (
    AFTER,
    BEFORE,
    CALL_KINDS,
    EDIT,
    KINDS,
    OTHER,
    PROMPT,
    SHELL,
    START,
    Answer,
    Call,
    Event,
    Json,
    array,
    table,
    text,
)
from git_ckpt.errors import NewerFormatError

FORMAT = 1


class Neutral(Adapter):
    name, title = "json", "this harness"
    events: ClassVar = {kind: kind for kind in KINDS}

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        kind = self.kind_of(name or text(payload.get("event")))
        if isinstance(version := payload.get("version"), int) and version > FORMAT:
            raise NewerFormatError("the event", version)
        exit = payload.get("exit")
        hears = payload.get("can_hear", kind in (START, PROMPT, AFTER))
        return Event(
            kind,
            kind,
            agent=text(payload.get("agent"))[:40] or self.name,
            conversation=text(payload.get("conversation")),
            directory=text(payload.get("cwd")),
            subagent=text(payload.get("subagent")),
            transcript=text(payload.get("transcript")),
            records=array(payload.get("records")),
            starts_over=payload.get("starts_over") is True,
            prompt=text(payload.get("prompt")),
            call=self._call(table(payload.get("call"))) if kind in (BEFORE, AFTER) else None,
            exit=exit if type(exit) is int and abs(exit) < 2**31 else None,
            was_refused=payload.get("refused") is True,
            is_complete=payload.get("complete") is True,
            can_ask=payload.get("can_ask") is True,
            can_hear=hears is True,
        )

    def _call(self, fields: Json) -> Call | None:
        if not (tool := text(fields.get("tool"))):
            return None
        command = text(fields.get("command"))
        files = [text(each) for each in array(fields.get("files")) if text(each)]
        kind = text(fields.get("kind"))
        if not (kind or command or files):
            return self.call(tool, fields.get("input"), text(fields.get("id")))
        if kind not in CALL_KINDS:
            kind = SHELL if command else (EDIT if files else OTHER)
        input = fields.get("input", {"command": command} if command else None)
        return Call(tool, input, text(fields.get("id")), kind, command, files)

    def render(self, event: Event, answer: Answer) -> Json:
        return {key: value for key, value in answer._asdict().items() if value}


ADAPTER = Neutral()
