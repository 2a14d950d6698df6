"""Finds where to cut a transcript so that it shows the conversation as it stood at a checkpoint.

A transcript can lag the hook that stored it, or be ahead of it with a call that has not run. No model accepts a
call without its result, so a conversation can end only before a reply of the model's, or after all of its calls.
Positions are byte offsets into a transcript, which has one JSON record on each line.
"""

import json
from collections.abc import Iterator

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import Json, table

_MOST_DISORDER = 10  # seconds by which a record can have been written ahead of older ones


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


def end_of_late_records(adapter: Adapter, content: bytes, stored: int, since: float, until: float) -> int:
    """Extends the `stored` bytes over records that were written later, but are stamped between the two times."""
    reached = stored
    for _, end, record in _records(content, _line_start(content, stored)):
        if (when := adapter.time_of(record)) is not None:
            if when > until + _MOST_DISORDER:
                break
            if since <= when <= until:
                reached = end
    return reached


def nearest_end(adapter: Adapter, content: bytes, turn: int, at: int, *, forwards: bool) -> int:
    """The nearest place to `at` where the conversation can end. Its last turn begins at `turn`.

    If calls are waiting for results at `at`, that is before the reply that made them. With `forwards` it is after
    their results instead, provided that the transcript has them.
    """
    reply: int | None = None  # where the model's latest reply begins
    waiting: set[str] = set()
    answered: set[str] = set()
    for start, end, record in _records(content, _line_start(content, turn)):
        line = adapter.line(record)
        seeks_results = forwards and waiting and not line.is_prompt
        if end > at and not seeks_results:
            break
        if line.is_prompt or (line.is_notice and not waiting):
            reply = None
            waiting = set()
        if line.is_model and reply is None:
            reply = start
        answered.update(line.results)
        waiting = waiting.union(line.calls) - answered
        if line.results and not waiting:
            reply = None
            at = max(at, end)
    return reply if waiting and reply is not None else at


def whole_lines(content: bytes) -> bytes:
    """Without a last record that was only half written."""
    start = _line_start(content, len(content))
    try:
        json.loads(content[start:])
    except (ValueError, RecursionError):
        return content[:start] if content.startswith(b"{", start) else content
    return content + b"\n"
