"""Recognises the calls to our own MCP server among an agent's tool calls.

MCP does not tell a server which conversation is calling. But the agent's hook announces each call before it is made,
and leaves an open entry that has the conversation, the tool and its arguments.
"""

import json
import os
import re
from collections.abc import Mapping

from git_ckpt.agents.events import Call, table
from git_ckpt.journal.entries import ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import processes
from git_ckpt.store.vault import Vault

SERVER = "ckpt"  # the name that `install --mcp` gives it
_OWN_TOOL = re.compile(rf"(?:git[-_])?{SERVER}/(?:status|log|diff|scope|blame|save|undo)")


def is_ours(call: Call) -> bool:
    return _OWN_TOOL.fullmatch(call.mcp_name) is not None


def find(vault: Vault, journal: Journal, tool: str, arguments: Mapping[str, object]) -> ToolEntry | None:
    """The call that this process is serving. None if no hook announced it, or if it could be either of two callers'.

    Arguments that are false, empty or None count as not given.
    """
    ancestors = set(processes.lineage(os.getpid()))
    name = re.compile(rf".*[\W_]{tool}")  # each agent joins the server's name on in its own way
    calls = [
        entry
        for entry in journal.running()
        if isinstance(entry, ToolEntry) and entry.hooked and entry.owner in ancestors and name.fullmatch(entry.tool)
        if _was_given(vault, entry, arguments)
    ]
    callers = {(call.caller_name, call.subagent) for call in calls}
    return calls[-1] if len(callers) == 1 else None


def _was_given(vault: Vault, call: ToolEntry, arguments: Mapping[str, object]) -> bool:
    if not (call.transcript and call.transcript.request):
        return False
    given = table(json.loads(vault.read(bytes.fromhex(call.transcript.request))).get("input"))
    return all(_plain(given.get(key)) == _plain(value) for key, value in arguments.items())


def _plain(value: object) -> str:
    """A model may send `"7"` or `"true"`, which the server takes for a number or a boolean."""
    text = value if isinstance(value, str) else json.dumps(value)
    return "" if text in ("null", "false", "[]") else text.replace(" ", "")
