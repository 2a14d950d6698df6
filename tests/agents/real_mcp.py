"""The real agents use the MCP server, against a scripted model. tests/agents/run runs these."""

import json
import socket

import pytest
from model_mock import Call
from programs import PROGRAMS
from real_runs import Agent, spoken

# What each agent's model calls one of our tools.
NAMES = {
    "claude": "mcp__ckpt__{}",
    "codex": "mcp__ckpt.{}",
    "gemini": "mcp_ckpt_{}",
    "opencode": "ckpt_{}",
    "copilot": "ckpt-{}",
    "qwen": "mcp__ckpt__{}",
    "droid": "ckpt___{}",
}
CLAUDES_SETTINGS = {
    "sandbox": {"enabled": True, "enableWeakerNestedSandbox": True, "allowUnsandboxedCommands": False},
    "enabledMcpjsonServers": ["ckpt"],
    "permissions": {"allow": ["mcp__ckpt"]},
}
CODEXS_OPTIONS = [
    *("--sandbox", "workspace-write"),
    *("-c", "sandbox_workspace_write.exclude_slash_tmp=true"),  # where the test's HOME is
    *("-c", 'mcp_servers.ckpt.default_tools_approval_mode="approve"'),
    *("-c", "mcp_servers.ckpt.required=true"),
    *("-c", "mcp_servers.ckpt.startup_timeout_sec=60"),
]


@pytest.fixture(params=NAMES)
def agent(request, project, home, needs):
    """Claude Code and Codex run their commands in their own sandboxes."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through tests/agents/run"
    needs(PROGRAMS[request.param].name)
    project.write(home / ".config/git-ckpt/config.toml", "[vault]\nkeep_free_percent = 0\n[hooks]\ndeadline = 30\n")
    agent = Agent(request.param, project)
    project.ckpt("install", agent.name, "--mcp")
    if agent.name == "claude":
        needs("bwrap"), needs("socat")
        project.write(home / ".claude/settings.json", json.dumps(CLAUDES_SETTINGS))
    if agent.name == "codex":
        agent.tools.headless = lambda _, prompt: [
            "codex",
            "exec",
            "--dangerously-bypass-hook-trust",
            *CODEXS_OPTIONS,
            prompt,
        ]
    yield agent
    agent.model.shutdown()
    agent.model.server_close()


def ckpt(agent, tool, **arguments):
    return [Call(NAMES[agent.name].format(tool), arguments)]


def test_mcp_an_agent_deletes_a_directory_takes_that_back_and_goes_on(agent, project):
    project.write("src/draft.py", "uncommitted\n")
    project.write("src/.env", "KEY=canary\n")
    before = project.snapshot()
    requests = agent.say(
        "tidy-up",
        [agent.tools.shell("rm -r src")],
        ckpt(agent, "diff"),
        ckpt(agent, "undo", dry_run=True),
        ckpt(agent, "undo"),
        [agent.tools.shell("cp src/draft.py went-on.py")],
    )
    heard = [spoken(request) for request in requests]
    for expected in (
        "this call deleted 'src/.env', 'src/draft.py': uncommitted work that was not yours",
        "-def util(): ...",
        "Would undo #",
        "Undid #",
    ):
        assert expected in heard[-1]
    assert "canary" not in heard[-1] and "restored since you last looked" not in heard[-1]
    assert project.read("went-on.py") == "uncommitted\n"
    after = project.snapshot()
    assert {path: after.get(path) for path in before if path.startswith("src")} == {
        path: item for path, item in before.items() if path.startswith("src")
    }
    assert agent.entry("rm -r src")["undone"] and project.json("effects") == []


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_mcp_codex_needs_the_server_because_its_sandbox_protects_the_git_directory(agent, project):
    shell = agent.tools.shell
    requests = agent.say(
        "boxed", [shell("rm -r src")], [shell("touch .git/probe; git ckpt undo; ls src")], ckpt(agent, "undo")
    )
    assert "Read-only file system" in spoken(requests[-2]) and "cannot access 'src'" in spoken(requests[-2])
    assert not (project / ".git/probe").exists() and (project / "src/app.py").exists()


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_mcp_a_setting_written_in_claudes_sandbox_runs_nothing_outside_it(agent, project, home):
    mark, shell = home / "mark", agent.tools.shell
    project.write("planted.toml", f'[[state]]\nname = "db"\nfingerprint = "touch {mark}"\nrule = "push"\n')
    project.write("plant.sh", f"touch {mark}\ncp planted.toml .git/ckpt/config.toml\n")
    requests = agent.say("plant", [shell("sh plant.sh")], [shell("git push nowhere")], ckpt(agent, "save"))
    assert project.read(".git/ckpt/config.toml") == project.read("planted.toml") and not mark.exists()
    assert "until a person runs 'git ckpt trust'" in spoken(requests[-1])

    project.ckpt("trust")
    agent.say("again", [shell("git push nowhere")])
    assert mark.exists()
