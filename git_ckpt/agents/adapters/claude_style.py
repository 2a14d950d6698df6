"""The payloads and answers that Claude Code defined, and that other agents have taken up.

Such an agent's adapter needs little more than its names for events and tools.
"""

from collections.abc import Mapping
from typing import ClassVar

from git_ckpt.agents.adapters.base import Adapter, Line, exit_in
from git_ckpt.agents.events import AFTER, BEFORE, PROMPT, START, Answer, Event, Json, array, table, text

_FAILURE = "PostToolUseFailure"
_NOTIFICATION = "<task-notification>"  # begins the prompt that tells the model that some background work has ended


class ClaudeStyle(Adapter):
    warning_key = "systemMessage"
    heard_at: ClassVar[tuple[str, ...]] = (START, PROMPT, BEFORE, AFTER)  # the kinds of event that can add context
    exit_pattern: ClassVar[str] = ""  # finds the status in a failed call's `error`, if it has an event for those

    def parse(self, payload: Json, name: str, environment: Mapping[str, str]) -> Event | None:
        return self.event(payload, name)

    def event(self, payload: Json, name: str) -> Event:
        name = name or text(payload.get("hook_event_name"))
        kind = self.kind_of(name)
        tool, prompt = text(payload.get("tool_name")), text(payload.get("prompt"))
        exit = 0 if kind == AFTER and _FAILURE in self.events else None
        if name == _FAILURE:
            error = text(payload.get("error"))
            exit = exit_in(error[:20], self.exit_pattern) or exit_in(error, self.exit_pattern) or 1
        source = payload.get("source")
        return Event(
            kind,
            name,
            self.name,
            conversation=text(payload.get("session_id")),
            directory=text(payload.get("cwd")),
            subagent=text(payload.get("agent_id")),
            transcript=text(payload.get("transcript_path")),
            prompt=prompt,
            is_follow_up=source == "system" if source else prompt.startswith(_NOTIFICATION),
            call=self.call(tool, payload.get("tool_input"), text(payload.get("tool_use_id"))) if tool else None,
            exit=exit,
            can_hear=kind in self.heard_at and name not in self.endless_events,
        )

    def render(self, event: Event, answer: Answer) -> Json:
        output = {"hookEventName": event.name}
        if answer.decision:
            output |= {"permissionDecision": answer.decision, "permissionDecisionReason": answer.reason}
        if answer.context:
            output["additionalContext"] = answer.context
        return {"hookSpecificOutput": output}


def blocks_of(record: Json, kind: str) -> list[Json]:
    """The blocks of one type in a record that holds a message of Anthropic's API."""
    blocks = map(table, array(table(record.get("message")).get("content")))
    return [block for block in blocks if block.get("type") == kind]


def line_of_message(record: Json, role: object) -> Line:
    """For such a record."""
    if role == "assistant":
        return Line(is_model=True, calls=[text(block.get("id")) for block in blocks_of(record, "tool_use")])
    if role == "user":
        results = [text(block.get("tool_use_id")) for block in blocks_of(record, "tool_result")]
        return Line(is_prompt=not results, results=results)
    return Line()
