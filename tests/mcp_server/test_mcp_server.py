"""`git ckpt mcp` over stdio, with the SDK's client. The test plays the agent, so it also sends the hooks."""

import io
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from agent_hooks import Claude, entries

from git_ckpt.mcp import opening


class Tools:
    def __init__(self, portal, client, claude):
        self._portal, self._client, self._claude = portal, client, claude

    def listed(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def without_hook(self, tool, *, fails=False, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        (content,) = result.content
        assert result.is_error == fails, content.text
        return re.sub(r"\d+ seconds ago", "just now", content.text)

    def __call__(self, tool, *, fails=False, **arguments):
        with self._claude.calling(f"mcp__ckpt__{tool}", arguments):
            return self.without_hook(tool, fails=fails, **arguments)


@contextmanager
def serving(directory, claude):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(command="git", args=["ckpt", "mcp"], cwd=directory, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Tools(portal, client, claude)


def test_an_agent_deletes_a_directory_sees_that_and_takes_it_back(project):
    project.configure('[hooks]\ndeadline = 60\n[gate]\nagents = "deny"\n')
    project.ckpt("enable")
    claude = Claude(project)
    with serving(project / "src", claude) as tools:
        hints = {
            name: (each.annotations.read_only_hint, each.annotations.destructive_hint)
            for name, each in tools.listed().items()
        }
        reading = dict.fromkeys(("status", "log", "diff", "blame", "scope"), (True, None))
        assert hints == {**reading, "save": (False, False), "undo": (False, True)}

        claude.prompt("tidy up")
        assert tools("save", name="start").startswith("Saved 'start'")
        assert claude.said == {}, "the gate lets our own tools through"
        claude.write("README.md", "# project\nmore\n")
        before = project.snapshot()
        claude.shell("rm -r src .env")
        turn, id = entries(project, "prompt")[0]["id"], entries(project, "tool")[-1]["id"]
        step = f"#{id} claude: rm -r src .env (yours, turn #{turn}, just now)\n  .env, src/app.py, src/util.py"
        assert f"Your last change: {step}" in tools("status")
        assert tools("log").startswith(step)
        patch = tools("diff")
        assert "+more" in patch and "-def util(): ..." in patch and "secret" not in patch
        assert "Content not shown (ignored, or kept in the vault): .env" in patch
        assert tools("scope", paths=["node_modules"]).startswith("node_modules: stored (")

        assert "no hook says which conversation" in tools.without_hook("undo", fails=True)
        plan = f"#{id} claude: rm -r src .env\n  brought back: .env, src/app.py, src/util.py\nExact."
        assert tools("undo", dry_run=True).startswith(f"Would undo {plan}\nNothing was changed.")
        assert not (project / "src").exists()
        assert tools("undo") == f"Undid {plan}"
        assert project.snapshot() == before and claude.said == {}, "it is not told of its own undo again"

        first, second = tools("blame", path="README.md").splitlines()
        assert first.startswith("1: commit ") and second.endswith('claude: Write, for the prompt "tidy up"')
        check_paging(project, claude, tools)
        for tool, arguments, cause in (
            ("diff", {"since": "absent"}, "unknown checkpoint 'absent'"),
            ("diff", {"page": 99}, "there is no page 99"),
            ("diff", {"paths": ["../elsewhere"]}, "outside"),
            ("undo", {"entry": 2**70}, "less than or equal"),
            ("log", {"paths": ["a\0b"]}, "pattern"),
            ("save", {"name": "start"}, "already exists"),
            ("blame", {"path": "src"}, "no file 'src'"),
        ):
            assert cause in tools(tool, fails=True, **arguments)
    assert project.json("effects") == []


def check_paging(project, claude, tools):
    lines = [f"line {number} of a long file" for number in range(600)]
    claude.write("long.txt", "\n".join([*lines, "x" * 100_000, ""]))
    pages = [tools("diff", paths=["long.txt"], page=number) for number in (1, 2)]
    assert pages[0].endswith("[page 1 of 2; ask for page 2 to go on]") and max(map(len, pages)) < 8100
    assert [line[1:] for page in pages for line in page.splitlines() if line.startswith("+line")] == lines

    for number in range(12):
        claude.write("counter", str(number))
    first = tools("log")
    rest = tools("log", before=int(re.search(r"before=(\d+)", first)[1]))
    listed = [int(id) for id in re.findall(r"^#(\d+)", f"{first}\n{rest}", re.MULTILINE)]
    assert listed == [each["id"] for each in project.json("log") if each["kind"] != "tool" or each["paths"]]


PROBE, HANDSHAKE = b'{"id":0,"method":"server/discover"}\n', b'{"id":1,"method":"initialize"}\n'


@pytest.mark.parametrize(
    ("sent", "left"), [(PROBE + HANDSHAKE, HANDSHAKE), (PROBE, PROBE), (HANDSHAKE, HANDSHAKE), (b"[\n", b"[\n")]
)
def test_a_probe_that_the_client_gave_up_on_is_dropped(sent, left):
    messages = io.BufferedReader(io.BytesIO(sent))
    opening.skip_abandoned_probe(messages)
    assert messages.read() == left


def test_no_other_command_loads_the_sdk():
    script = (
        "import sys; from git_ckpt.cli import commands, main; import git_ckpt.hook_service, git_ckpt.agents.serve;"
        "[main.parser_for(name) for name in commands.COMMANDS]; sys.exit(bool({'mcp', 'pydantic'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
