"""Remembers that an agent sent a payload in a shape that we do not know, so that `status` can say so.

Only the names of the payload's fields are kept, since their values may be secret. The record is a file, because the
process that finds it may be one that must not wait for the lock.
"""

import json
import time
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.agents.events import table
from git_ckpt.platform import files

_PREFIX = "unread-1-"  # of a file in the worktree's own directory, with the format's version; the agent follows
_SHOWN_FOR = 7 * 86_400  # seconds
_MOST_FIELDS = 12


class Unread(NamedTuple):
    agent: str
    time: float
    reason: str
    fields: list[str]


def note(own_dir: str, agent: str, reason: str, payload: object) -> None:
    record = Unread(agent, time.time(), reason, [name[:30] for name in table(payload)][:_MOST_FIELDS])
    with suppress(OSError):
        files.replace(f"{own_dir}/{_PREFIX}{agent}", json.dumps(record._asdict()).encode(), durable=False)


def recent(own_dir: str) -> list[Unread]:
    """The latest of each agent's."""
    found = []
    for name in sorted(files.names_in(own_dir)):
        with suppress(OSError, ValueError, TypeError):
            if name.startswith(_PREFIX):
                found.append(Unread(**json.loads(files.read_if_present(f"{own_dir}/{name}") or b"")))
    return [each for each in found if time.time() - each.time < _SHOWN_FOR]


def forget(own_dir: str, agent: str) -> None:
    files.remove_if_present(f"{own_dir}/{_PREFIX}{agent}")
