"""One revision of a task, and its JSON. A revision may have come from anywhere, so reading checks every field."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.paths import as_bytes

FORMAT = 1
MOST_BYTES = 1 << 20

OPEN, COMPLETED, CLOSED, SUPERSEDED = STATUSES = "open", "completed", "closed", "superseded"
SAVED, CHECKED, MERGED = "saved", "checked", "merged"  # events; so is each status but `open`
KEY = re.compile(r"[0-9a-f]{16}")

T = TypeVar("T")


class MalformedTaskError(CkptError):
    """What a task's ref points at is no task."""


class Check(NamedTuple):
    command: str
    exit: int
    output: str  # its end
    finding: str
    time: float
    checkpoint: str  # the key of the state that it left
    disturbed: bool = False  # something else changed files while it ran


class Task(NamedTuple):
    status: str = OPEN
    goal: str = ""
    decisions: Sequence[str] = ()
    next: str = ""
    artifacts: Sequence[str] = ()
    check: str = ""
    checks: Sequence[Check] = ()  # the last run of each command, oldest first
    checkpoint: str = ""  # the key of the state that it was last saved at
    outcome: str = ""
    manual: str = ""  # the reason, if it was completed with no check
    superseded_by: str = ""
    event: str = SAVED  # what made this revision, when, and who
    time: float = 0.0
    by: str = ""

    @property
    def keys(self) -> set[str]:
        return {self.checkpoint, *(check.checkpoint for check in self.checks)} - {""}

    def with_check(self, check: Check) -> "Task":
        return self._replace(checks=[*(each for each in self.checks if each.command != check.command), check])

    def encode(self) -> bytes:
        document = {"format": FORMAT, **self._asdict(), "checks": [check._asdict() for check in self.checks]}
        data = json.dumps(document, indent=1).encode() + b"\n"
        if len(data) > MOST_BYTES:
            raise CkptError(
                "the task would be larger than 1 MiB", "put long text in a file, and name it with --artifact"
            )
        return data


def _typed(value: object, kind: type[T]) -> T:
    if kind is float and type(value) in (int, float) and 0 <= value < 1e11:  # type: ignore[operator]
        return value  # type: ignore[return-value]
    if type(value) is not kind or kind is float:
        raise TypeError
    if isinstance(value, str) and b"\0" in as_bytes(value):
        raise ValueError
    return value


def _fields(document: object, example: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that `example` has, each of the same type as there. A tuple stands for a list."""
    found = _typed(document, dict)
    return {key: _typed(found[key], list if each == () else type(each)) for key, each in example.items()}


def decode(data: bytes, label: str) -> Task:
    try:
        document = json.loads(data)
        if (version := _typed(document["format"], int)) > FORMAT:
            raise NewerFormatError(f"task {label}", version)
        task = Task(**_fields(document, Task()._asdict()))
        example = Check("", 0, "", "", 0.0, "")._asdict()
        task = task._replace(checks=[Check(**_fields(each, example)) for each in task.checks])
        for text in (*task.decisions, *task.artifacts):
            _typed(text, str)
        if task.status in STATUSES and all(map(KEY.fullmatch, task.keys)):
            return task
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise MalformedTaskError(f"task {label} is malformed")
