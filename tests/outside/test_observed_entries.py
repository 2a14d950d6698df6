"""What the observer sees decides an entry's changes and effects, for `run --observe` and for an agent's calls."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from agent_hooks import Claude, entries
from inprocess import actions, in_process  # noqa: F401
from observing import eventually, state, tool_line
from support import Project

from git_ckpt import api
from git_ckpt.outside.zones import Zone, Zones
from git_ckpt.platform import observation

pytestmark = pytest.mark.linux("the observer")


@pytest.fixture
def notes(tmp_path):
    return Project(tmp_path).write("notes.txt", "notes\n")


def run_beside(project, script, meanwhile):
    """Runs a script under the observer. When it has printed a line, `meanwhile` runs and it is given one."""

    def runner(child):
        with subprocess.Popen(child.words, cwd=project.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            meanwhile()
            process.communicate(b"\n")
        return api.Exit(process.returncode)

    with api.open(project.root, runner=runner) as workspace:
        return workspace.run(["sh", "-c", script], observe=True)


def test_only_what_its_processes_wrote_is_the_commands(project):
    def others():
        project.write("src/app.py", "a person's edit")
        project.run("touch another")

    entry = run_beside(project, "mv node_modules moved; echo; read x; echo made > src/util.py", others)
    assert (entry.observed, entry.paths) == ("full", ["moved/pad/index.js", "node_modules/pad/index.js", "src/util.py"])
    report = project.json("undo", entry.id)
    assert (sorted(actions(report)), report["unsure"]) == (entry.paths, [])
    assert not any(change["unsure"] for change in report["changes"])
    assert project.read("src/app.py") == "a person's edit" and (project / "another").exists()
    assert not (project / ".git/ckpt/observer").exists()


def test_work_that_is_handed_to_another_process(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        client = f"{sys.executable} -Sc \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
        entry = run_beside(project, f"{client}; echo; read x", lambda: project.write("build/out", "by a daemon"))
    assert (entry.paths, entry.connections) == (["build/out"], [f"127.0.0.1:{port}"])
    assert f"connected to 127.0.0.1:{port}" in project.ckpt("log").stdout
    assert f"Seen:   observed\nBeyond: connected to 127.0.0.1:{port}\n" in project.ckpt("show", entry.id).stdout


def test_a_network_effect_stands_only_with_a_connection(project, tmp_path, needs):
    def effects(line):
        return [each["kind"] for each in project.json("run", "--observe", "--", "sh", "-c", f"{line} || :")["effects"]]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        post = f"{needs('curl')} -s -d x http://127.0.0.1:{closed.getsockname()[1]}/"
        assert effects(f"false && {post}") == []
        assert effects(post) == ["http"]
    assert effects("git push -q nowhere main") == []
    remote = Project.create(tmp_path / "remote", "--bare")
    assert "push" in effects(f"git push -q {remote.root} main")


def test_a_job_left_running(project, notes, tmp_path):
    os.mkfifo(project / "go")
    script = project.write("../script.sh", "(read x < go; : > ../notes.txt) >/dev/null 2>&1 & echo $! > pid")
    project.ckpt("run", "--observe", "--", "sh", script)
    project.write("go", "\n")
    eventually(lambda: state(project.read("pid").strip()) == "Z")
    assert notes.read_text() == ""
    (project / "go").unlink()
    project.ckpt("undo")
    assert notes.read_text() == "notes\n"


def test_a_run_that_was_killed(project, notes):
    script = project.write("../script.sh", ": > ../notes.txt; kill -9 $(cat ../pid)")
    project.call("sh", "-c", f"echo $$ > ../pid; exec git-ckpt run --observe -- sh {script}", status=-9)
    assert (project.json("undo")["observed"], notes.read_text()) == ("full", "notes\n")


def test_odd_names(project, tmp_path):
    script = project.write("../script.sh", "cd ..; echo x > '\udcff\n\x1b*'")
    project.ckpt("run", "--observe", "--", "sh", script)
    assert "\x1b" not in project.ckpt("log").stdout + project.ckpt("effects").stdout + project.ckpt("undo").stdout
    assert sorted(os.listdir(tmp_path)) == ["home", "project", "script.sh"]


def test_a_very_deep_path_has_a_zone():
    assert Zones(["/workspace"], {"HOME": "/me"}).of(b"/elsewhere" + b"/d" * 1100) is Zone.SAVED


def test_the_setting(project):
    project.configure("[observe]\nrun = true\n")
    assert project.json("run", "--", "true")["observed"] == "full"
    assert project.json("run", "--no-observe", "--", "true")["observed"] == "none"
    assert project.json("run", "--", "absent-program", status=127)["exit"] == 127


def test_what_could_not_be_seen_is_said(project, notes, static, monkeypatch):
    entry = project.json("run", "--observe", "--", static, "io_uring", "made")
    assert (entry["observed"], entry["blind_spots"]) == ("some", ["a program used io_uring (observed)"])
    assert "(partly observed)" in project.ckpt("log").stdout

    monkeypatch.setattr(observation, "PROGRAM", "/absent")
    done = project.ckpt("run", "--observe", "--", "rm", notes)
    assert done.stderr.startswith("warning: the command is not observed: the observer is built only for Linux")
    assert (project.json("undo")["observed"], notes.read_text()) == ("none", "notes\n")


def test_a_run_inside_an_observed_one(project, notes):
    project.write("../script.sh", ": > ../notes.txt; touch inner")
    project.ckpt("run", "--observe", "--", "sh", "-c", "touch outer; git ckpt run --observe -- sh ../script.sh")
    outer, inner = entries(project, "command")
    assert (outer["observed"], outer["paths"], outer["outside_files"]) == ("full", ["outer"], [])
    assert (inner["observed"], inner["paths"], len(inner["outside_files"])) == ("full", ["inner"], 1)


AGENT = """
import os, subprocess, sys
sys.path[:0] = [{tests!r}]
from agent_hooks import Claude
from support import Project

claude = Claude(Project(os.getcwd()))
claude.prompt("first")
claude.shell("sh ../one.sh")
claude.stop()
open("../between", "w").close()
claude.prompt("second")
with claude.calling("Bash", {{"command": "sh ../two.sh"}}):
    subprocess.run(["sh", "../two.sh"])
    claude.record("progress", "the agent writes to its own transcript")
    print(flush=True), input()
claude.stop()
"""


def test_the_hooks_of_a_wrapped_agent_divide_what_was_seen(project, notes, tmp_path, home):
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    project.write("../one.sh", "echo one > ../notes.txt; touch one")
    project.write("../two.sh", "echo two > ../notes.txt; touch two")
    agent = project.write("../agent.py", AGENT.format(tests=str(Path(__file__).parents[1])))
    run_beside(project, f"exec {sys.executable} {agent}", lambda: project.write("README.md", "a person's edit"))
    one, two = entries(project, "tool")
    assert [(each["observed"], each["paths"]) for each in (one, two)] == [("full", ["one"]), ("full", ["two"])]
    assert [each["path"] for each in two["outside_files"]] == [f"{home}/.claude", str(notes)]
    for text in ("one\n", "notes\n"):
        report = project.json("undo")
        assert (report["observed"], report["verdict"], notes.read_text()) == ("full", "exact", text)
    assert "nothing to undo" in project.ckpt("undo", status=1).stderr
    assert project.read("README.md") == "a person's edit" and (tmp_path / "between").exists()
    assert not (project / ".git/ckpt/observer").exists()


class Prefixed(Claude):
    """Starts each line as Claude Code does after `install claude --observe`."""

    def __init__(self, project):
        project.configure("[hooks]\ndeadline = 60\n")
        settings = Path(project.json("install", "claude", "--observe")["path"])
        super().__init__(project, env=json.loads(settings.read_text())["env"])

    def start(self, line, **options):
        return self.project.call(*shlex.split(self.options["env"]["CLAUDE_CODE_SHELL_PREFIX"]), line, **options)

    def bash(self, command, **options):
        """Returns the call's entry."""
        with self.calling("Bash", {"command": command}):
            self.done = self.start(tool_line(command), **options)
        return entries(self.project, "tool")[-1]


def test_claudes_calls(project, notes):
    claude = Prefixed(project)
    claude.prompt("go")
    left, right = "[[ -d src ]] && echo 'it'\\''s' > left", "$(which rm) ../notes.txt; touch right; exit 4"
    calls = [claude.begin("Bash", {"command": command}) for command in (left, right)]
    claude.start(tool_line(right), status=4)
    project.write("README.md", "a person's edit")
    claude.start(tool_line(left))
    for call in calls:
        claude.end(call)
    claude.stop()
    assert [(each["observed"], each["paths"], len(each["outside_files"])) for each in entries(project, "tool")] == [
        ("full", ["left"], 0),
        ("full", ["right"], 1),
    ]
    assert actions(project.json("undo")) == {"left": "delete", "right": "delete", str(notes): "create"}

    filters = "grep Seccomp_filters /proc/self/status; cat"  # the line of a hook or an MCP server
    assert claude.start(filters, stdin="x").stdout == project.call("sh", "-c", filters, stdin="x").stdout
    assert not (project / ".git/ckpt/observer").exists()


def test_a_call_that_cannot_be_observed_runs_and_says_so(project, privileged):
    claude = Prefixed(project)
    entry = claude.bash("privileged --version")
    assert (entry["observed"], claude.done.stderr) == ("none", "")
    assert entry["blind_spots"] == ["the line names a program that needs its privileges (privileged)"]
    assert claude.bash("echo privileged")["observed"] == "full"
    entry = claude.bash("echo ran", cwd="..")
    assert (entry["observed"], entry["blind_spots"], claude.done.stdout) == (
        "none",
        ["the observer left no log"],
        "ran\n",
    )

    options = project.read(".git/ckpt/observer-options")
    for unusable in ("", options[:-1], options.replace("options 1", "options 2")):
        project.write(".git/ckpt/observer-options", unusable)
        assert claude.start(tool_line("echo ran")).stdout == "ran\n"
        assert not (project / ".git/ckpt/observer").exists()


@pytest.mark.parametrize("settings", ['{"model": "x"}\n', '{\n  "env": {"A": "b"}\n}\n', '{"env": { }}'])
def test_installing_and_uninstalling(project, settings):
    file = project.write(".claude/settings.local.json", settings)
    assert not project.json("install", "claude")["observed"]
    plain = file.read_text()
    assert project.json("install", "claude", "--observe")["observed"]
    again = project.json("install", "claude")
    assert (again["observed"], again["changed"]) == (True, False)
    project.ckpt("install", "claude", "--no-observe")
    assert file.read_text() == plain
    project.ckpt("install", "claude", "--observe")
    project.ckpt("uninstall", "claude")
    assert file.read_text() == settings


def test_where_an_agent_cannot_start_the_observer(project):
    done = project.ckpt("install", "codex", "--observe", "--json")
    assert not json.loads(done.stdout)["observed"] and "'git ckpt run --observe -- codex'" in done.stderr
    theirs = '{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/their/logger"}}'
    file = project.write(".claude/settings.local.json", theirs)
    assert "there can be only one" in project.ckpt("install", "claude", "--observe", status=1).stderr
    assert file.read_text() == theirs
