"""One adapter for each agent. Only these modules know an agent's own formats."""

from functools import cache
from importlib import import_module

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.errors import CkptError

AGENTS = ("claude", "gemini", "codex", "cursor", "opencode", "copilot", "qwen", "droid")
NEUTRAL = "json"  # any other harness
VSCODE = "vscode-chat"  # it has no hooks of its own, and runs Copilot CLI's and Claude Code's
_MODULES = {NEUTRAL: "neutral", VSCODE: "vscode_chat", **{name: name for name in AGENTS}}


@cache
def adapter_for(name: str) -> Adapter:
    if name not in _MODULES:
        raise CkptError(f"unknown agent '{name}'", f"the agents are {', '.join(AGENTS)}")
    adapter: Adapter = import_module(f"{__name__}.{_MODULES[name]}").ADAPTER
    return adapter
