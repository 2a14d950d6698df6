"""A turn whose subagent works in a worktree of its own."""

import shutil

import pytest
from agent_hooks import Claude, decision, entries
from inprocess import actions, in_process  # noqa: F401
from support import Project

PUSH = "git push origin main"


@pytest.fixture
def claude(project):
    project.ckpt("enable")
    return Claude(project, env={"CLAUDE_PROJECT_DIR": str(project.root)})


@pytest.fixture
def inner(project):
    project.git("worktree", "add", "--quiet", ".claude/worktrees/agent-1")
    return Project(project / ".claude/worktrees/agent-1")


def helper_runs(claude, inner, line):
    with claude.calling("Bash", {"command": line}, agent_id="helper", cwd=str(inner.root)):
        inner.call("sh", "-c", line)


def test_undo_and_redo_cover_the_subagents_worktree(project, inner, claude):
    start = inner.snapshot(), inner.git("rev-parse", "HEAD")
    claude.prompt("older")
    claude.write("older", "")
    claude.prompt("delegate")
    helper_runs(claude, inner, "echo helped > helper.txt; rm README.md")
    helper_runs(claude, inner, "git add -A; git commit -qm help")
    claude.stop()
    done = inner.snapshot(), inner.git("rev-parse", "HEAD")
    assert [each["command"] for each in entries(inner, "prompt")] == ["delegate"]

    assert f"In the worktree {inner.root}: 2 paths, the index, HEAD" in project.ckpt("undo", "-n").stdout
    assert (inner / "helper.txt").exists()
    report = project.json("undo", "--strict")
    (other,) = report["worktrees"]
    assert (report["changes"], other["path"]) == ([], str(inner.root))
    assert actions(other["report"]) == {"helper.txt": "delete", "README.md": "create"}
    assert (inner.snapshot(), inner.git("rev-parse", "HEAD")) == start
    assert actions(project.json("undo", "-n")) == {"older": "delete"}
    project.ckpt("redo")
    assert (inner.snapshot(), inner.git("rev-parse", "HEAD")) == done


def test_what_is_left_in_the_other_worktree_is_named(project, inner, claude):
    claude.prompt("delegate")
    claude.write("here", "")
    helper_runs(claude, inner, "echo helped > README.md")
    claude.stop()
    turn, part = entries(project, "prompt")[0]["id"], entries(inner, "prompt")[0]["id"]
    (gap,) = project.json("revert", turn, "-n", status=3)["gaps"]
    assert f"'git -C {inner.root} ckpt revert {part}'" in gap["reason"]

    inner.write("README.md", "a person's edit\n")
    project.ckpt("undo", "--strict", status=1)
    assert (project / "here").exists()
    assert "Partial: not all is taken back in the other worktrees" in project.ckpt("undo", "-n", status=3).stdout
    shutil.rmtree(inner.root)
    assert "worktrees" not in project.json("undo", turn)


def test_the_gate_holds_a_subagents_call_once_and_at_home(project, inner, claude):
    project.configure('[gate]\nagents = "deny"\n')
    claude.prompt("publish")
    claude.begin("Bash", {"command": PUSH}, agent_id="helper", cwd=str(inner.root))
    assert decision(claude.said) == "deny"
    project.ckpt("approve")
    with claude.calling("Bash", {"command": PUSH}, agent_id="helper", cwd=str(inner.root)):
        assert claude.said == {}
    assert [[each["command"] for each in place.json("effects")] for place in (project, inner)] == [[PUSH], [PUSH]]


def test_a_session_that_lives_in_a_worktree_has_turns_of_its_own(project, inner, claude):
    claude.send("UserPromptSubmit", prompt="work here", cwd=str(inner.root))
    with claude.calling("Bash", {"command": "touch made"}, cwd=str(inner.root)):
        inner.write("made", "")
    claude.send("Stop", cwd=str(inner.root))
    assert "nothing to undo" in project.ckpt("undo", status=1).stderr
    assert actions(inner.json("undo")) == {"made": "delete"}
