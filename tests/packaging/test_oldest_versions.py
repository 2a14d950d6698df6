"""The declared versions are true: it works on the oldest Python and git, with the lowest version of each dependency."""

import asyncio
import json
import os

import pexpect
import pytest
from installing import CHECKOUT, MACHINE, OLDEST_PYTHON, PYPROJECT, lower_bounds, path_with, python, uv
from packaging.utils import canonicalize_name
from packaging.version import Version
from support import Project

from git_ckpt.cli.commands import COMMANDS

pytestmark = [pytest.mark.in_processes, pytest.mark.xdist_group("install")]

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
START_EVERY_COMMAND = """
import importlib, pkgutil, sys
import git_ckpt
from git_ckpt.cli.main import parser_for

for module in pkgutil.walk_packages(git_ckpt.__path__, "git_ckpt."):
    if not module.name.endswith(("__main__", "tree_watch.fsevents", "tree_watch.linux")):  # the last two need watchdog
        importlib.import_module(module.name)
for command in sys.argv[1:]:
    print(parser_for(command).format_help())
"""


@pytest.fixture(scope="module")
def installation(built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("oldest")
    uv("venv", "--python", python(OLDEST_PYTHON), directory)
    # To uv, a wheel's dependencies are not direct ones. Those in a file of requirements are.
    lowest = ("--resolution", "lowest-direct", "--requirements", CHECKOUT / "pyproject.toml")
    uv("pip", "install", "--python", directory, *lowest, built["wheel"])
    return directory


@pytest.fixture
def empty(installation, tmp_path, monkeypatch):
    git = MACHINE.get("GIT_CKPT_TEST_OLDEST_GIT") or pytest.skip("needs git 2.30 in GIT_CKPT_TEST_OLDEST_GIT")
    monkeypatch.setenv("PATH", path_with(installation, git)["PATH"])
    return Project.create(tmp_path / "project")


def test_these_are_the_declared_versions(installation, empty):
    listed = json.loads(uv("pip", "list", "--python", installation, "--format", "json"))
    installed = {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}
    bounds = lower_bounds(PYPROJECT["project"]["dependencies"])
    assert {name: installed[canonicalize_name(name)] for name in bounds} == {
        name: Version(version) for name, version in bounds.items()
    }
    assert empty.json("init", "--client")["client"][1].startswith(str(installation))
    declared_git = ".".join(empty.git("version").split()[2].split(".")[:2])
    assert f"git {declared_git}+" in (CHECKOUT / "README.md").read_text()


def test_every_module_loads_and_every_command_has_its_help(installation, empty):
    printed = empty.call(installation / "bin/python", "-c", START_EVERY_COMMAND, *COMMANDS).stdout
    assert [command for command in COMMANDS if f"usage: git ckpt {command}" not in printed] == []


def test_the_drill(empty):
    assert empty.json("drill")["passed"]


def test_files_are_saved_compressed_shared_and_recovered(project, tmp_path):
    project.configure('[[rule]]\nid = "bill"\nkind = "other"\nreason = "charges"\nmatch = "bill"\n')
    effects = project.json("effects", "--explain", 'for x in a b; do echo "$(bill $x)"; done')["effects"]
    assert {effect["reason"] for effect in effects} == {"charges"}

    for number in range(200):  # enough new objects for a pack
        project.write(f"many/{number}", f"{number}\n")
    before = project.snapshot()
    project.ckpt("save", "start")
    project.ckpt("gc")
    assert any(ZSTD_MAGIC in file.read_bytes() for file in (project / ".git/ckpt").rglob("*") if file.is_file())
    project.run("rm -r many .env node_modules; echo more >> README.md")
    assert "+more" in project.ckpt("diff", "start").stdout
    assert "rm -r many" in project.ckpt("blame", "README.md").stdout
    project.ckpt("restore", "start")
    assert project.snapshot() == before

    project.git("init", "--quiet", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", tmp_path / "remote")
    project.ckpt("push", "origin", "start")
    assert "start" in project.git("ls-remote", "origin")
    project.ckpt("fork", "start", tmp_path / "fork")
    assert Project(tmp_path / "fork").snapshot() == before

    project.sh("rm -rf .git .env many")
    project.ckpt("recover")
    project.ckpt("restore", "start")
    assert project.snapshot() == before
    project.git("fsck", "--strict")
    project.ckpt("fsck")


def test_a_shells_git_commands_are_undone(project, needs):
    project.ckpt("enable")
    project.configure("[hooks]\ndeadline = 60\n")
    project.write("src/app.py", "work that was never committed\n")
    project.git("branch", "topic")
    project.git("add", "src")
    before = project.snapshot(), project.git("status", "--short"), project.git("branch")
    line = "git reset --hard; git clean -fdx; git branch -D topic"
    typed = f'eval "$(git ckpt init bash)"\n{line}\ngit ckpt undo\n'
    assert "Undid" in project.call(needs("bash"), "--norc", "-i", stdin=typed).stdout
    assert (project.snapshot(), project.git("status", "--short"), project.git("branch")) == before


def test_browse(project):
    project.ckpt("save", "start")
    before = project.snapshot()
    project.run("rm README.md")
    variables = {**os.environ, "TERM": "xterm-256color"}
    terminal = pexpect.spawn("git ckpt browse", cwd=project.root, env=variables, encoding="utf-8", timeout=60)
    for awaited, keys in (("# project", "G"), ("changed since", "r"), ("Would restore", "y")):
        terminal.expect(awaited)
        terminal.send(keys)
    terminal.read()
    assert (terminal.wait(), project.snapshot()) == (0, before)


def test_mcp(project):
    from mcp import Client, StdioServerParameters

    async def call_tools():
        server = StdioServerParameters(command="git", args=["ckpt", "mcp"], cwd=project.root, env=dict(os.environ))
        async with Client(server) as client:
            assert "undo" in [tool.name for tool in (await client.list_tools()).tools]
            assert not (await client.call_tool("save", {"name": "start"})).is_error
            assert (await client.call_tool("save", {"name": ["no text"]})).is_error

    asyncio.run(call_tools())
    assert [save["name"] for save in project.json("list")] == ["start"]
