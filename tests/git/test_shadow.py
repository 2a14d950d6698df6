"""`enable --shadow`: checkpoints of a directory that is no repository."""

import os

import pytest
from inprocess import in_process, sh, tiers  # noqa: F401
from support import ODD_BYTE, Project


@pytest.fixture
def plain(tmp_path):
    directory = Project(tmp_path / os.fsdecode(b"plain " + ODD_BYTE))
    directory.write("notes/todo.txt", "one\n")
    directory.write(".env", "KEY=secret\n")
    return directory


def test_saves_and_restores_leave_nothing_in_the_directory(plain, home):
    assert "git ckpt enable --shadow" in plain.ckpt("save", status=1).stderr
    before = plain.snapshot()
    plain.ckpt("enable", "--shadow")
    plain.ckpt("enable", "--shadow", cwd="notes")
    plain.ckpt("save", "start", cwd="notes")
    assert tiers(plain, ".env", "notes/todo.txt") == {".env": "vault", "notes/todo.txt": "git"}
    plain.run("rm -r notes .env; echo new > new")
    plain.ckpt("restore", "start")
    assert (plain.snapshot(), sorted(os.listdir(plain.root))) == (before, [".env", "notes"])
    (git_dir,) = (home / ".local/state/git-ckpt/shadows").iterdir()
    assert git_dir.stat().st_mode & 0o777 == 0o700
    plain.git("status", status=128)
    plain.ckpt("gc")
    plain.ckpt("fsck")


def test_hooks_find_it(plain, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    plain.ckpt("enable", "--shadow")
    lines = 'eval "$(git ckpt init bash)"\ncd notes\nrm todo.txt\nexit\n'
    plain.call("bash", "--norc", "-i", stdin=lines, start_new_session=True)
    changed = [(entry["command"], entry["paths"]) for entry in plain.json("log") if entry["paths"]]
    assert changed == [("rm todo.txt", ["notes/todo.txt"])]
    plain.ckpt("undo")
    assert plain.read("notes/todo.txt") == "one\n"


def test_tasks_and_isolated_runs_work_there(plain):
    plain.ckpt("enable", "--shadow")
    plain.ckpt("task", "save", "tidy", "--check", "test -f made")
    plain.ckpt("run", "--isolated", "--", "touch", "made")
    plain.ckpt("task", "complete", "tidy")
    assert sorted(os.listdir(plain.root)) == [".env", "made", "notes"]


def test_the_nearest_repository_wins(plain):
    plain.ckpt("enable", "--shadow")
    plain.ckpt("save", "shadowed")
    sh(plain, "git init -q notes; git init -q ..")
    plain.ckpt("save", "inner", cwd="notes")
    names = [[each["name"] for each in plain.json("list", cwd=place)] for place in ("", "notes")]
    assert names == [["shadowed"], ["inner"]]


def test_a_refusal_makes_nothing(project, home):
    assert "already in a git repository" in project.ckpt("enable", "--shadow", cwd="src", status=1).stderr
    assert "your home directory" in Project(home).ckpt("enable", "--shadow", status=1).stderr
    assert not (home / ".local").exists()
