"""Every way to say CKPT, and the names that a save may have."""

import time

import pytest
from inprocess import in_process as in_process
from support import Project


def readme(project, name, **options):
    return project.ckpt("show", f"{name}:README.md", **options).stdout.strip()


def test_every_form(project):
    project.write("README.md", "one")
    saved = project.json("save", "first")
    project.run("echo two > README.md")
    automatic = project.git("rev-parse", "refs/ckpt/auto")
    project.run("echo three > README.md")
    forms = {
        "one": [1, "2^", "#1", "first", "latest", saved["ref"], saved["commit"], saved["commit"][:8], "project/first"],
        "two": [2, "3^", automatic, "refs/ckpt/auto@{1}", "main/2"],
        "three": [3, "now", "refs/ckpt/auto"],
    }
    for content, names in forms.items():
        assert {name: readme(project, name, cwd="src") for name in names} == dict.fromkeys(names, content)


def test_a_time_means_the_newest_checkpoint_by_then(project, monkeypatch):
    now = time.time()
    for minutes in (2000, 20, 5):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda minutes=minutes: now - 60 * minutes)
            project.write("README.md", str(minutes))
            project.ckpt("save")
    date = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now - 600))
    for name, content in {"10.minutes.ago": "20", "1 minute ago": "5", "yesterday": "2000", date: "20"}.items():
        project.ckpt("restore", name)
        assert project.read("README.md") == content
    assert "no checkpoint as old" in project.ckpt("restore", "1.week.ago", status=1).stderr
    for name in ("2020-13-45", "2020-01-01 nonsense"):
        assert "unknown checkpoint" in project.ckpt("restore", name, status=1).stderr


def test_names_and_latest_are_each_worktrees_own(project):
    project.git("worktree", "add", "-q", "../side")
    side = Project(project / "../side")
    project.ckpt("save", "a")
    side.write("README.md", "side")
    assert side.json("save", "a")["ref"].startswith("refs/ckpt/worktrees/side-")
    assert [readme(project, name) for name in ("a", "latest", "side/a", "side/2")] == ["# project"] * 2 + ["side"] * 2
    assert "another worktree" in project.ckpt("restore", 2, status=1).stderr
    side.ckpt("restore", "project/a")
    assert side.snapshot() == project.snapshot()


@pytest.mark.linux("file names that are not UTF-8")
def test_unusual_names_work(project):
    for name in ("v1.2", "café", "a@b", "it's$(x)", "dead", "auto", "main", "x" * 200, "\udcff", "1e3", "²", "a#1"):
        project.write("README.md", name)
        project.ckpt("save", name)
        assert readme(project, name) == name


def test_names_that_would_be_misread_are_refused(project):
    unreadable = ["", "a b", "a/b", "../x", "a..b", ".a", "a.lock", "a^", "a:b", "a\n", "@", "x" * 201]
    ambiguous = ["12", "#12", "latest", "HEAD", "now", "5.minutes.ago", "2024-01-01"]
    for name in unreadable + ambiguous:
        assert "name" in project.ckpt("save", name, status=1).stderr
    assert project.json("log") == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("befor", "error: unknown checkpoint 'befor'\nhint: did you mean 'before'?\n"),
        ("src", "error: unknown checkpoint 'src'\nhint: a path goes after '--'"),
        ("99", "error: unknown checkpoint '99'\n"),
        ("1^^", "error: unknown checkpoint '1^^'\n"),
        ("", "error: unknown checkpoint ''\n"),
        ("nowhere/before", "error: unknown checkpoint 'nowhere/before'\n"),
        ("HEAD", "error: 'HEAD' is a commit but not a checkpoint\n"),
        ("refs/heads/main", "error: 'refs/heads/main' is a commit but not a checkpoint\n"),
    ],
)
def test_what_names_no_checkpoint(project, name, message):
    project.ckpt("save", "before")
    assert project.ckpt("restore", name, status=1).stderr.startswith(message)
