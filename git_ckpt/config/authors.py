"""Holds back the dangerous settings that an agent's call wrote, until a person trusts them.

The daemon and the MCP server run outside an agent's sandbox, and the settings and `trusted.json` may lie inside it.
So each value that runs a command or reaches beyond the workspace is judged once, when it is first seen: it is a
person's unless a tool call was running when its file changed. A later edit elsewhere in the file changes no verdict.

A verdict is an empty file in the user's state directory, where a sandbox does not let an agent write.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from blake3 import blake3

from git_ckpt.git import shadow

GUARDED = ("state", "compensate", "fork.setup", "scope.include", "spare.directory", "mcp.undo_others")

_DIRECTORY = "authors-1"  # with the format's version
_CLOCK_LAG = 0.02  # seconds by which a file's timestamp can be behind the time of its change
_COARSE_CLOCK_LAG = 2  # the same where timestamps have whole seconds

AgentAtWork = Callable[[float], bool]  # whether a tool call may have been running at a time


class Value(NamedTuple):
    """One `[[state]]`, one compensating action, one included path, or the whole of a plain setting."""

    key: str
    value: Any  # as the setting would be if it held nothing else
    path: str  # of its file
    scope: str  # the repository that it is for; empty for all of the user's

    def _record(self, author: str, *more: str) -> str:
        digest = blake3(json.dumps([self.key, self.value, *more], sort_keys=True).encode()).hexdigest(16)
        return f"{shadow.state_directory()}/{_DIRECTORY}/{author}-{digest}"

    @property
    def person_record(self) -> str:
        return self._record("person", self.scope)

    @property
    def agent_record(self) -> str:
        """It counts in every repository, so that a copy of this one does not obey the value either."""
        return self._record("agent")


def guarded_values(settings: Mapping[str, Any], path: str, scope: str) -> Iterator[Value]:
    for key in GUARDED:
        whole = settings.get(key)
        if isinstance(whole, list):
            yield from (Value(key, [each], path, scope) for each in whole)
        elif isinstance(whole, dict):
            yield from (Value(key, {name: each}, path, scope) for name, each in whole.items())
        elif whole:
            yield Value(key, whole, path, scope)


def is_by_agent(value: Value, source: str, agent_at_work: AgentAtWork | None) -> bool:
    """`source` is the file whose change put it into effect. Without `agent_at_work`, only the records count."""
    if os.path.exists(value.person_record):
        return False
    if os.path.exists(value.agent_record):
        return True
    if agent_at_work is None:
        return False
    try:
        changes = {os.lstat(source).st_ctime, os.stat(source).st_ctime}
    except OSError:  # it has gone since it was read
        return True
    # The latest that the change can have come. A call's end hook reads the settings while the call is still open.
    verdict = any(agent_at_work(at + (_CLOCK_LAG if at % 1 else _COARSE_CLOCK_LAG)) for at in changes)
    with suppress(OSError):  # as inside a sandbox; the timestamp gives the same verdict next time
        _create(value.agent_record if verdict else value.person_record)
    return verdict


def without(settings: Mapping[str, Any], held: Iterable[Value]) -> dict[str, Any]:
    rest = dict(settings)
    for key, value, _, _ in held:
        if isinstance(value, list):
            rest[key] = [each for each in rest[key] if each not in value]
        elif isinstance(value, dict):
            rest[key] = {name: each for name, each in rest[key].items() if name not in value}
        else:
            del rest[key]
    return rest


def accept(values: Iterable[Value]) -> None:
    """A person has seen them, and wants them obeyed."""
    for value in values:
        _create(value.person_record)


def _create(record: str) -> None:
    os.makedirs(shadow.state_directory(), 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(record), 0o700, exist_ok=True)
    os.close(os.open(record, os.O_WRONLY | os.O_CREAT, 0o600))
