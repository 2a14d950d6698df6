"""Finds where a conversation stood at a checkpoint.

A transcript can lag the hook that stored it, or be ahead of it with a call that has not run. No model accepts a
call without its result, so a conversation can only end before a reply of the model's, or after all of its calls.
"""

import json
from collections.abc import Iterator
from datetime import datetime

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import Json, table, text


def _records(content: bytes, start: int) -> Iterator[tuple[int, int, Json]]:
    """Each whole line from `start` on, with where it begins and ends."""
    while end := content.find(b"\n", start) + 1:
        try:
            record = table(json.loads(content[start:end]))
        except (ValueError, RecursionError):
            record = {}
        yield start, end, record
        start = end


def _line_start(content: bytes, at: int) -> int:
    return content.rfind(b"\n", 0, at) + 1


def _time_of(record: Json) -> float | None:
    try:  # a stamp in whole seconds could not say on which side of a checkpoint it falls
        return datetime.strptime(text(record.get("timestamp")), "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    except ValueError:
        return None


def caught_up(content: bytes, stored: int, since: float, until: float) -> int:
    """Where the records end that were made between two times, though written only after `stored` bytes."""
    reached = stored
    for _, end, record in _records(content, _line_start(content, stored)):
        if (when := _time_of(record)) is not None:
            if when > until:
                break
            reached = end if when >= since else reached
    return reached


def settled(adapter: Adapter, content: bytes, turn: int, at: int, *, forwards: bool) -> int:
    """The nearest place to `at` where the conversation can end. Its last turn begins at `turn`.

    With calls open there, that is `forwards` after their results if it has them, and otherwise before their reply.
    """
    reply: int | None = None  # where the model's latest reply begins
    waiting: set[str] = set()
    answered: set[str] = set()
    for start, end, record in _records(content, _line_start(content, turn)):
        line = adapter.line(record)
        if end > at and not (waiting and forwards and not line.is_prompt):
            break
        if line.is_prompt:
            reply, waiting = None, set()
        if line.is_model and reply is None:
            reply = start
        answered.update(line.results)
        waiting = waiting.union(line.calls) - answered
        if line.results and not waiting:
            reply, at = None, max(at, end)
    return reply if waiting and reply is not None else at


def whole_lines(content: bytes) -> bytes:
    """Without a last record that was only half written."""
    start = _line_start(content, len(content))
    try:
        json.loads(content[start:])
    except (ValueError, RecursionError):
        return content[:start] if content.startswith(b"{", start) else content
    return content + b"\n"
