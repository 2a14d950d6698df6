"""One adapter for each agent. Only these modules know an agent's own formats."""

from functools import cache
from importlib import import_module

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.errors import CkptError

AGENTS = ("claude", "gemini", "codex", "cursor", "opencode", "copilot")
NEUTRAL = "json"  # any other harness


@cache
def adapter_for(name: str) -> Adapter:
    if name not in (*AGENTS, NEUTRAL):
        raise CkptError(f"unknown agent '{name}'", f"the agents are {', '.join(AGENTS)}")
    adapter: Adapter = import_module(f"{__name__}.{'neutral' if name == NEUTRAL else name}").ADAPTER
    return adapter
