"""The worst accidents, typed into real shells and made by an agent's tool call."""

import json
import shutil

import pytest
from hook_client import Session
from shells import SHELLS
from spare_support import assert_sound, everything, fill, outside
from support import Project

pytest_plugins = "shells"


@pytest.mark.parametrize("shell", SHELLS)
def test_a_deleted_git_directory_is_one_undo_away(shell, terminal, enabled):
    term = terminal(shell, directory=fill(enabled).root)
    term.run("echo wanted > work.txt")
    before = everything(enabled)

    assert "is gone, but it has a spare" in term.run("rm -rf .git")
    assert "spare" not in term.run("ls")  # it is said once
    assert "rm -rf .git" in term.run("git ckpt undo")
    assert (term.status, everything(enabled)) == (0, before), term.screen
    term.run("git ckpt undo")  # recording has gone on, in the same journal
    assert not (enabled / "work.txt").exists()


def test_a_project_that_is_deleted_from_inside_and_then_cloned_again(terminal, enabled):
    fill(enabled).git("clone", "-q", "--bare", ".", "../origin.git")
    enabled.ckpt("enable", "--all")
    term = terminal("bash")
    before = everything(enabled)

    term.run('rm -rf "$PWD"')
    assert f"cd {enabled.root}" in term.run("git ckpt undo")
    assert everything(enabled) == before
    assert "has a spare" in term.run("cd .. && rm -rf project && git clone -q origin.git project && cd project")
    term.run("git ckpt undo")
    assert (term.status, everything(enabled)) == (0, before), term.screen
    assert_sound(enabled)


def test_a_project_that_is_deleted_from_outside_is_named_by_undo(terminal, enabled):
    term = terminal("bash")
    before = enabled.snapshot()
    warning = term.run("cd ..; rm -rf project")
    assert ("git ckpt recover" in warning, "git ckpt undo" in warning) == (True, False)
    assert f"'git ckpt recover {enabled.root}' brings it back" in term.run("git ckpt undo")
    assert "must cd there again" in term.run("git ckpt recover project")
    assert enabled.snapshot() == before


def test_moving_a_project_is_no_loss(terminal, enabled):
    term = terminal("bash")
    term.run("cd ..")
    assert "spare" not in term.run("mv project moved")
    moved = Project(enabled.root.with_name("moved"))
    moved.ckpt("log")  # which waits for the end hook
    assert [each["path"] for each in moved.json("recover", "--list")] == [str(moved.root)]


def test_filter_repo_and_a_worktree_that_removes_itself(terminal, enabled, needs):
    needs("git-filter-repo")
    fill(enabled).git("worktree", "add", "-q", "-b", "job", "../job")
    job = Project(enabled.root.with_name("job"))
    job.write(".env", "KEY=job\n")
    term = terminal("bash")
    term.run("echo wanted >> README.md", "cd ../job")
    files, head = job.snapshot(), enabled.git("rev-parse", "HEAD")

    term.run("git worktree remove --force .", "git ckpt undo")
    assert (term.status, job.snapshot()) == (0, files), term.screen
    term.run(f"cd {job.root}", "git worktree remove --force .", "cd ../project", "git ckpt undo")
    assert (term.status, job.snapshot()) == (0, files), term.screen
    assert "git ckpt purge" in term.run("git filter-repo --quiet --force --invert-paths --path README.md")
    term.run("git ckpt undo")
    assert (enabled.git("rev-parse", "HEAD"), enabled.read("README.md")) == (head, "# project\nwanted\n"), term.screen


def test_what_a_begin_hook_made_safe_is_in_the_spare_when_it_returns(enabled):
    session = Session(enabled)
    session.type("true")
    enabled.write(".env", "KEY=just-now\n")
    enabled.write("README.md", "just now\n")
    before = everything(enabled)
    session.begin("./anything")
    shutil.rmtree(enabled.root)

    outside(enabled).ckpt("recover", "project")
    assert everything(enabled) == before


def test_an_agent_is_told_and_its_calls_are_undone(enabled):
    def call(command):
        """Returns the warnings of the hook after it."""
        tool = {"tool_name": "Bash", "tool_use_id": command, "tool_input": {"command": command}}
        payload = {"session_id": "s", "cwd": str(enabled.root), **tool}
        enabled.ckpt("hook", "claude", stdin=json.dumps({"hook_event_name": "PreToolUse", **payload}))
        enabled.call("sh", "-c", command)
        return enabled.ckpt("hook", "claude", stdin=json.dumps({"hook_event_name": "PostToolUse", **payload})).stderr

    fill(enabled).git("worktree", "add", "-q", "../job")
    enabled.write("../job/.env", "KEY=job\n")
    before = everything(enabled)

    call("git worktree remove --force job")
    enabled.ckpt("undo")
    assert enabled.read("../job/.env") == "KEY=job\n"
    assert "git ckpt undo" in call("rm -rf .git")
    assert "rm -rf .git" in enabled.ckpt("undo").stdout
    assert everything(enabled) == before
