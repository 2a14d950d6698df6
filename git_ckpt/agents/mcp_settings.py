"""Where each agent keeps its list of MCP servers, and how it wants ours described."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from git_ckpt.agents.adapters import AGENTS, adapter_for
from git_ckpt.agents.events import Json
from git_ckpt.platform.files import config_home, home

# It is found through PATH, so a file that teammates get works for them too. `python -m` would run whatever package of
# that name an agent had put into the workspace.
COMMAND, ARGUMENTS = "git", ["ckpt", "mcp"]
_USUAL = {"command": COMMAND, "args": ARGUMENTS}
# Codex passes a server only the variables that are listed. These say where the settings and the spare are.
_VARIABLES = ["XDG_CONFIG_HOME", "XDG_STATE_HOME"]


class Settings(NamedTuple):
    project_file: str
    user_file: Callable[[], str]
    key: str = "mcpServers"  # of the table of servers
    server: Json = _USUAL
    advice: str = ""  # what is left to do in a project


def _beside_hooks(agent: str, name: str) -> Callable[[], str]:
    return lambda: os.path.join(os.path.dirname(adapter_for(agent).user_file()), name)


BY_AGENT = {
    "claude": Settings(
        ".mcp.json",
        lambda: f"{home('CLAUDE_CONFIG_DIR', '~')}/.claude.json",
        advice="Claude Code asks at its next start whether to use the server",
    ),
    "codex": Settings(
        ".codex/config.toml", _beside_hooks("codex", "config.toml"), "mcp_servers", {**_USUAL, "env_vars": _VARIABLES}
    ),
    "gemini": Settings(".gemini/settings.json", _beside_hooks("gemini", "settings.json")),
    "qwen": Settings(".qwen/settings.json", _beside_hooks("qwen", "settings.json")),
    "droid": Settings(".factory/mcp.json", _beside_hooks("droid", "mcp.json"), server={"type": "stdio", **_USUAL}),
    "cursor": Settings(".cursor/mcp.json", _beside_hooks("cursor", "mcp.json")),
    "copilot": Settings(
        ".github/mcp.json",
        lambda: f"{home('COPILOT_HOME', '~/.copilot')}/mcp-config.json",
        server={"type": "local", **_USUAL, "tools": ["*"]},
    ),
    "opencode": Settings(
        "opencode.json",
        lambda: f"{config_home()}/opencode/opencode.json",
        "mcp",
        {"type": "local", "command": [COMMAND, *ARGUMENTS]},
    ),
}


def agents_project_files() -> Iterator[str]:
    """The files in a workspace that give an agent its hooks, its servers or its sandbox."""
    yield ".claude/settings.json"
    yield from (adapter_for(agent).project_file for agent in AGENTS)
    yield from (settings.project_file for settings in BY_AGENT.values())
