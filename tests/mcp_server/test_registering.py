"""`install --mcp` and `uninstall`."""

import json
import re

import pytest
import tomli
from agent_hooks import before_shell, hook
from support import snapshot

from git_ckpt import api

OURS = {"command": "git", "args": ["ckpt", "mcp"]}
FILES = {"claude": ".mcp.json", "codex": ".codex/config.toml", "gemini": ".gemini/settings.json"}


def servers(text, agent):
    text = text.removeprefix("\ufeff")
    if agent == "codex":
        return tomli.loads(text)["mcp_servers"]
    return json.loads(re.sub(r"//.*", "", text))["mcp" if agent == "opencode" else "mcpServers"]


@pytest.mark.parametrize("user", [False, True])
def test_every_agent_gets_the_server_and_loses_it_without_a_trace(project, home, user):
    def traces():
        elsewhere = [path for path in snapshot(home) if not path.startswith((".local", ".config/git-ckpt"))]
        return project.snapshot(), project.read(".git/info/exclude"), sorted(elsewhere)

    before = traces()
    with api.open(project.root) as workspace:
        for agent in api.agents():
            registered = workspace.install(agent, user=user, mcp=True).mcp
            assert registered.changed and registered.path.startswith(str(home if user else project.root))
            server = servers(project.read(registered.path), agent)["ckpt"]
            assert server["command"] == ["git", "ckpt", "mcp"] or OURS.items() <= server.items()
            assert project.git("status", "--short") == ""
            assert workspace.uninstall(agent).mcp == registered
            assert traces() == before, agent


@pytest.mark.parametrize(
    ("agent", "original"),
    [
        ("claude", ""),
        ("claude", "{ }"),
        ("claude", '{"mcpServers": {\n}}'),
        ("claude", '\ufeff{\r\n\t// ours\r\n\t"mcpServers": {\r\n\t\t"db": {"command": "db"} // kept\r\n\t}\r\n}'),
        ("gemini", '{\n    "theme": "dark"\n}\n'),
        ("codex", ""),
        ("codex", 'model = "x" # no final newline'),
        ("codex", '\ufeffmodel = "x"\r\n\r\n[mcp_servers.db]\r\ncommand = "db"\r\n'),
    ],
)
def test_a_file_as_people_save_it_comes_back_byte_for_byte(project, agent, original):
    project.write(FILES[agent], original)
    with api.open(project.root) as workspace:
        workspace.install(agent, mcp=True)
        assert OURS.items() <= servers(project.read(FILES[agent]), agent)["ckpt"].items()
        assert not workspace.install(agent, mcp=True).mcp.changed
        workspace.uninstall(agent)
    assert project.read(FILES[agent]) == original


def test_later_edits_and_the_teams_own_registration_stay(project):
    project.write(FILES["codex"], 'model = "x"')
    assert "Registered the MCP server in" in project.ckpt("install", "codex", "--mcp").stdout
    later = '\n[mcp_servers.ckpt.tools.undo]\napproval_mode = "approve"\n\n# mine\n[mcp_servers.db]\ncommand = "db"\n'
    project.write(FILES["codex"], project.read(FILES["codex"]) + later)
    assert "Removed the MCP server from" in project.ckpt("uninstall", "codex").stdout
    assert project.read(FILES["codex"]) == 'model = "x"\n\n# mine\n[mcp_servers.db]\ncommand = "db"\n'

    teams = json.dumps({"mcpServers": {"ckpt": {"command": "/opt/bin/git-ckpt", "args": ["mcp"]}}})
    project.write(".mcp.json", teams)
    assert project.json("install", "claude", "--mcp")["mcp"] == {"path": str(project / ".mcp.json"), "changed": False}
    project.ckpt("uninstall", "claude")
    assert project.read(".mcp.json") == teams


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("claude", "{broken", "cannot parse"),
        ("claude", '{"mcpServers": []}', "not a table of servers"),
        ("claude", '{"mcpServers": {"ckpt": {"command": "other"}}}', "another server named 'ckpt'"),
        ("codex", "mcp_servers = {}", "inline table"),
    ],
)
def test_a_file_that_cannot_take_it_is_refused_before_anything_changes(project, agent, content, cause):
    project.write(FILES[agent], content)
    before = project.snapshot()
    assert cause in project.ckpt("install", agent, "--mcp", status=1).stderr
    assert project.snapshot() == before


def test_it_outlasts_a_restore_and_git_clean_and_its_loss_is_noticed(project):
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("save", "start")
    project.ckpt("install", "claude", "--mcp")
    registered = project.read(".mcp.json")
    assert (
        ".mcp.json is kept, so that Claude Code still has our MCP server." in project.json("restore", "start")["notes"]
    )
    assert project.read(".mcp.json") == registered
    project.git("clean", "-qfdx")
    assert "were put back" in hook(project, "claude", before_shell("claude", project, "true")).stderr
    assert project.read(".mcp.json") == registered
    (project / ".mcp.json").unlink()
    assert "'git ckpt install claude --mcp' puts it back" in project.ckpt("status", status=None).stdout
    assert ".mcp.json no longer has our MCP server" in project.ckpt("doctor", status=1).stdout
