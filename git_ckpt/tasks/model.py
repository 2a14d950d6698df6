"""One revision of a task, and its JSON. A revision may have come from anywhere, so reading checks every field."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.paths import as_bytes

FORMAT = 1
MOST_BYTES = 1 << 20

OPEN, COMPLETED, CLOSED, SUPERSEDED = "open", "completed", "closed", "superseded"
STATUSES = (OPEN, COMPLETED, CLOSED, SUPERSEDED)
# Events say what made a revision. Each status but `open` is an event too.
SAVED, CHECKED, MERGED = "saved", "checked", "merged"
_CHECKPOINT_KEY = re.compile(r"[0-9a-f]{16}")
_LATEST_TIME = 1e11  # seconds; a later one could not be shown as a date


class MalformedTaskError(CkptError):
    """A task's ref points at something that is not a task."""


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
        """The keys of all the checkpoints that it names."""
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


def decode(data: bytes, label: str) -> Task:
    try:
        document = json.loads(data)
        _require_like(document["format"], FORMAT)
        if document["format"] > FORMAT:
            raise NewerFormatError(f"task {label}", document["format"])
        task = Task(**_fields_like(document, Task()._asdict()))
        blank_check = Check("", 0, "", "", 0.0, "")._asdict()
        task = task._replace(checks=[Check(**_fields_like(each, blank_check)) for each in task.checks])
        for text in (*task.decisions, *task.artifacts):
            _require_like(text, "")
        if task.status not in STATUSES or not all(_CHECKPOINT_KEY.fullmatch(key) for key in task.keys):
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise MalformedTaskError(f"task {label} is malformed") from None
    return task


def _fields_like(document: Any, example: Mapping[str, object]) -> dict[str, Any]:
    """The keys of a JSON object that `example` has, each checked to be of the same type as there."""
    _require_like(document, {})
    for key, expected in example.items():
        _require_like(document[key], expected)
    return {key: document[key] for key in example}


def _require_like(value: Any, example: object) -> None:
    """Raises ValueError unless a JSON value can stand where `example` does."""
    if isinstance(example, float):  # every float in a task is a time
        is_valid = type(value) in (int, float) and 0 <= value < _LATEST_TIME
    elif isinstance(example, tuple):
        is_valid = isinstance(value, list)
    elif isinstance(example, str):
        is_valid = isinstance(value, str) and b"\0" not in as_bytes(value)
    else:
        is_valid = type(value) is type(example)
    if not is_valid:
        raise ValueError
