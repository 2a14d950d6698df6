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
    "opencode2": "tools.ckpt.{}",
    "copilot": "ckpt-{}",
    "qwen": "mcp__ckpt__{}",
    "droid": "ckpt___{}",
}
CLAUDES_SETTINGS = {
    "sandbox": {"enabled": True, "allowUnsandboxedCommands": False},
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
    name = NAMES[agent.program].format(tool)
    if agent.program == "opencode2":  # its model reaches a server only from a script
        return [Call("execute", {"code": f"return await {name}({json.dumps(arguments)})"})]
    return [Call(name, arguments)]


def finding_the_tools(agent):
    """Three agents do not wait for a server to start, and only one logs that it has. Droid's model asks for tools."""
    if agent.name == "claude":
        line = "until grep -rqs 'Connection established' ~/.cache/claude-cli-nodejs; do sleep 1; done"
        return [[agent.tools.shell(line)]]
    wait, search = agent.tools.shell("sleep 20"), Call("ToolSearch", {"query": "select:ckpt___diff,ckpt___undo"})
    return {"opencode2": [[wait]], "droid": [[wait], [search]]}.get(agent.program, [])


def test_mcp_an_agent_deletes_a_directory_takes_that_back_and_goes_on(agent, project):
    project.write("src/draft.py", "uncommitted\n")
    project.write("src/.env", "KEY=canary\n")
    before = project.snapshot()
    requests = agent.say(
        "tidy-up",
        *finding_the_tools(agent),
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


READERS = ("status", "log -p -S util", "diff 1", "show 2", "blame README.md", "revert 2 --list-hunks", "undo --dry-run")


@pytest.mark.parametrize("agent", ["codex", "claude"], indirect=True)
def test_mcp_where_the_store_is_read_only_commands_read_and_only_the_server_undoes(agent, project, home):
    """Codex's sandbox is always so. Claude Code's gets the setting that docs/guides/mcp.md advises."""
    if agent.name == "claude":
        project.write(".claude/settings.json", '{"sandbox": {"filesystem": {"denyWrite": ["./.git/ckpt"]}}}')
    script = "".join(f"git ckpt {line} >/dev/null || echo A-READER-FAILED\n" for line in READERS)
    project.write("read.sh", f"{script}git ckpt undo --dry-run\ngit ckpt undo\nls src\n")
    reading = agent.tools.shell("sh read.sh")
    reading.input["yield_time_ms" if agent.name == "codex" else "timeout"] = 100_000
    requests = agent.say("boxed", [agent.tools.shell("rm -r src")], [reading], ckpt(agent, "undo"))
    heard = spoken(requests[-2])
    assert "Would undo" in heard and "A-READER-FAILED" not in heard
    assert "Read-only file system" in heard and "cannot access 'src'" in heard
    assert (project / "src/app.py").exists()


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_mcp_a_setting_written_in_claudes_sandbox_runs_nothing_outside_it(agent, project, home):
    mark, shell = home / "mark", agent.tools.shell
    project.write("planted.toml", f'[[state]]\nname = "db"\nfingerprint = "touch {mark}"\nrule = "push"\n')
    project.write("plant.sh", f"touch {mark}\ngit ckpt status\ncp planted.toml .git/ckpt/config.toml\ngit ckpt trust\n")
    requests = agent.say("plant", [shell("sh plant.sh")], [shell("git push nowhere")], ckpt(agent, "save"))
    assert project.read(".git/ckpt/config.toml") == project.read("planted.toml") and not mark.exists()
    assert "is for a person to run" in spoken(requests[-1])
    assert "until a person runs 'git ckpt trust'" in spoken(requests[-1])

    project.ckpt("trust")
    agent.say("again", [shell("git push nowhere")])
    assert mark.exists()
