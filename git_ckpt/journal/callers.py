"""Finds the running entries that this process was started by."""

import os
from collections.abc import Sequence

from git_ckpt.journal.entries import TOOL, Entry
from git_ckpt.platform import processes

_LEEWAY = 10  # seconds; a hook may let a call start before it writes the entry


def owners_around_us(running: Sequence[Entry]) -> list[str]:
    """Our ancestors, nearest first, and then the agents in whose sandbox we may be, likeliest first."""
    calls = [entry for entry in running if entry.kind == TOOL]
    calls.sort(key=lambda call: ("ckpt" in call.command, call.id), reverse=True)
    hidden = [call.owner for call in calls if processes.may_have_sandboxed_us(call.owner, call.began - _LEEWAY)]
    return [*processes.lineage(os.getpid()), *hidden]
