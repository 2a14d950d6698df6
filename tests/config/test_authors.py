"""A setting that runs a command, and that an agent's call wrote, waits for a person's trust."""

import json
import shutil

import pytest
from agent_hooks import claude_at_work
from forked import ForkedProject

PRIVATE = ".git/ckpt/config.toml"
PATIENT = "[hooks]\ndeadline = 60\n"


def state(name, marks):
    """It leaves a mark whenever it is captured: at a save, and by the daemon before a push."""
    return f'[[state]]\nname = "{name}"\nfingerprint = "touch {marks}/{name}"\nrule = "push"\n'


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
def claude(project):
    project.configure(PATIENT)
    return claude_at_work(project)


def take(marks):
    names = sorted(each.name for each in marks.iterdir())
    for name in names:
        (marks / name).unlink()
    return names


def run_by_daemon(claude, marks):
    with claude.calling("Bash", {"command": "git push"}):
        pass
    return take(marks)


def test_it_is_held_until_trusted_while_a_persons_own_stay(project, claude, marks, tmp_path):
    project.configure(PATIENT + state("mine", marks))
    with claude.calling("Bash", {"command": "sh script"}):
        project.write(PRIVATE, project.read(PRIVATE) + state("planted", marks) + '[fork]\nsetup = "false"\n')
    assert run_by_daemon(claude, marks) == ["mine"]
    warning = f"ignoring what was written to 'state', 'fork.setup' in {project / PRIVATE} during an agent's call"
    assert warning in project.ckpt("save").stderr and take(marks) == ["mine"]
    assert any(warning in problem for problem in project.json("status")["problems"])

    project.write(PRIVATE, project.read(PRIVATE) + state("later", marks))
    assert run_by_daemon(claude, marks) == ["later", "mine"], "a person's edit accepts nothing else"
    copy = ForkedProject(shutil.copytree(project.root, tmp_path / "copy", ignore=shutil.ignore_patterns("socket")))
    copy.ckpt("save")
    assert take(marks) == ["later", "mine"]

    with claude.calling("Bash", {"command": "sh script"}):
        assert "for a person to run" in project.ckpt("trust", status=1).stderr
    shown = project.json("trust", "--show")
    assert (shown["trusted"], shown["by_agents"][1]["setting"]) == (False, 'fork.setup = "false"')
    assert f"touch {marks}/planted" in project.ckpt("trust").stdout
    assert run_by_daemon(claude, marks) == ["later", "mine", "planted"]
    assert project.ckpt("save").stderr == ""


@pytest.mark.parametrize("way", ["user's file", "forged trust", "last good content", "missed hook"])
def test_the_other_ways_in(project, claude, marks, home, way):
    planted = state("planted", marks)
    if way == "missed hook":
        project.write(".git/ckpt/missed", "")  # as the client does when it gives up
        project.write(PRIVATE, PATIENT + planted)
    with claude.calling("Bash", {"command": "sh script"}):
        if way == "user's file":
            project.write(home / ".config/git-ckpt/config.toml", planted)
        elif way == "forged trust":
            project.write(".ckpt.toml", planted)
            project.write(".git/ckpt/trusted.json", json.dumps({"format": 1, "accepted": {".": planted}}))
        elif way == "last good content":
            project.write(".git/ckpt/last-good-2.toml", PATIENT + planted)
            project.write(PRIVATE, "[broken")
    assert run_by_daemon(claude, marks) == []
    project.ckpt("trust")
    assert run_by_daemon(claude, marks) == ["planted"]
