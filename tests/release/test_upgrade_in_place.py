"""The release is replaced by today's code while its hook lines are installed, shells are open and its daemon runs."""

import json
import os
from contextlib import closing

import claude_turn
import pytest
import release_build
from released_store import state_of
from shells import LOAD, SHELLS, Terminal, enable

pytestmark = [
    pytest.mark.linux("the first release"),
    pytest.mark.in_processes,
    pytest.mark.xdist_group("upgrade"),
    # This is no skip, which CI would count as a failure: its clone may be shallow.
    pytest.mark.xfail(
        not release_build.history_has_release(),
        reason=f"this clone's history lacks the release, {release_build.RELEASE[:7]}",
        run=False,
    ),
]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheels")
    return release_build.wheel_of_release(directory), release_build.wheel_of_checkout(directory)


@pytest.fixture
def upgrade(wheels, project, tmp_path, monkeypatch):
    """Puts the release on PATH and enables the project with it. Call the result to upgrade that installation."""
    release, today = wheels
    venv = tmp_path / "venv"
    release_build.install(release, venv)
    monkeypatch.setenv("PATH", f"{venv}/bin", prepend=os.pathsep)
    assert project.json("init", "--client")["client"][0].startswith(str(venv))
    enable(project)
    return lambda: release_build.install(today, venv)


def daemon_of(project):
    return project.json("daemon", "status")["pid"]


def commands(project):
    return [entry["command"] for entry in project.json("log", "--all")[::-1] if entry["kind"] != "outside"]


def assert_sound(project):
    assert [entry for entry in project.json("log", "--all") if entry["missed"]] == []
    project.ckpt("daemon", "stop")
    assert project.read(".git/ckpt/daemon.log") == ""
    report = project.json("fsck")
    assert report["ok"] and not report["repaired"]


def assert_undo_walks_back(project, states):
    for state in reversed(states):
        project.ckpt("undo")
        assert state_of(project) == state


@pytest.mark.parametrize("shell", SHELLS)
def test_an_open_shell_goes_on_recording(project, upgrade, needs, shell):
    """One command runs across the upgrade, as the command that upgrades does."""
    with closing(Terminal(needs(shell), project.root, LOAD[shell])) as terminal:
        states = [state_of(project)]
        terminal.run("rm .env")
        states.append(state_of(project))
        across = terminal.start("read answer; rm -r node_modules")
        old_daemon = daemon_of(project)
        upgrade()
        terminal.run("")
        states.append(state_of(project))
        terminal.run("rm -r src")
        assert "ckpt" not in terminal.screen

        assert commands(project) == ["rm .env", across, "rm -r src"]
        assert old_daemon and daemon_of(project) not in (old_daemon, None)
        terminal.run("git ckpt undo")
        assert (terminal.status, state_of(project)) == (0, states.pop())
        assert_undo_walks_back(project, states)
    assert_sound(project)


class Claude:
    """Runs the hook lines that the release installed, as the agent does."""

    def __init__(self, project, home):
        project.ckpt("install", "claude")
        self.project, self.transcript = project, home / "transcripts/conversation-1.jsonl"
        self.hooks = json.loads(project.read(".claude/settings.local.json"))["hooks"]

    def send(self, payload):
        [group] = self.hooks[payload["hook_event_name"]]
        [hook] = group["hooks"]
        assert self.project.call("sh", "-c", hook["command"], stdin=json.dumps(payload)).stderr == ""

    def turn(self, prompt, line):
        claude_turn.play(self.project, self.transcript, prompt, line, self.send)


def test_the_installed_hook_lines_go_on_recording(project, upgrade, home):
    claude = Claude(project, home)
    states = [state_of(project)]
    claude.turn("first", "rm .env")
    old_daemon = daemon_of(project)
    upgrade()
    states.append(state_of(project))
    claude.turn("second", "rm -r src")

    assert commands(project) == ["first", "rm .env", "second", "rm -r src"]
    assert old_daemon and daemon_of(project) not in (old_daemon, None)
    fork = project.json("restore", "latest", "--only-conversation")["conversation"]
    assert all(prompt in project.read(fork["transcript"]) for prompt in ("first", "second"))
    assert_undo_walks_back(project, states)
    assert_sound(project)
    project.ckpt("uninstall", "claude")
    assert not (project / ".claude").exists()


def test_the_command_line_works_beside_the_releases_daemon(project, upgrade, home):
    """No hook comes to replace that daemon, so it outlives any conversion of the store, and then publishes its work."""
    claude = Claude(project, home)
    start = state_of(project)
    claude.turn("first", "rm .env README.md")
    assert daemon_of(project)
    upgrade()

    assert commands(project) == ["first", "rm .env README.md"]
    after_turn = state_of(project)
    project.run("rm -r src")
    assert_undo_walks_back(project, [start, after_turn])
    assert_sound(project)  # before the next daemon empties the log

    claude.turn("second", "rm -r node_modules")
    assert_undo_walks_back(project, [start])
    assert_sound(project)
