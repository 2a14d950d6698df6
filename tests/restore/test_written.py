"""An ignored directory that a restore brings back whole is not read a second time, unless something has touched it."""

import pytest
from inprocess import gaps, in_process, sh, tiers  # noqa: F401

from git_ckpt.restore.apply import Applier
from git_ckpt.restore.creating import Creator
from git_ckpt.scan import batches
from git_ckpt.worktree import Worktree


@pytest.fixture
def deleted(project):
    for number in range(20):
        project.write(f"node_modules/many/{number}.js", f"{number:02}")
    sh(project, "cd node_modules; mkdir empty __pycache__; touch __pycache__/a.pyc; ln -s pad link")
    sh(project, "touch -d 2020-01-01 node_modules/many/*")
    project.ckpt("save", "whole")
    sh(project, "rm -r node_modules")
    return project


def after(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: (original(*arguments, **options), action())[0])


def test_it_is_read_back_only_as_it_is_written(deleted, monkeypatch):
    read, original = [], batches.read
    monkeypatch.setattr(Worktree, "clock", lambda _: 2**62)  # files as new as the scan would be read again, rightly
    monkeypatch.setattr(batches, "read", lambda root, paths, stats: read.extend(paths) or original(root, paths, stats))
    deleted.ckpt("restore", "whole")
    assert deleted.run("true")["paths"] == []
    assert [path for path in read if path.startswith(b"node_modules")] == [b"node_modules/link"]
    assert tiers(deleted, "node_modules/__pycache__") == {"node_modules/__pycache__": "absent"}
    deleted.ckpt("fsck")


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("printf xx > many/7.js; touch -d 2020-01-01 many/7.js", "many/7.js"),
        ("rm many/7.js", "many/7.js"),
        ("chmod 700 many", "many"),
        ("rmdir empty; touch empty", "empty"),
        ("ln -sfn many link", "link"),
    ],
)
def test_a_change_once_it_is_in_place_is_a_gap(deleted, monkeypatch, script, path):
    with monkeypatch.context() as patch:
        after(patch, Applier, "run", lambda: sh(deleted, f"cd node_modules; {script}"))
        report = deleted.json("restore", "whole", status=3)
    assert gaps(report) == [("changed", f"node_modules/{path}")]
    assert deleted.json("diff", str(report["id"]))["changes"] == []


def test_a_change_under_its_temporary_name_is_a_gap_and_a_new_file_is_saved(deleted, monkeypatch):
    monkeypatch.setattr(Worktree, "clock", lambda _: 2**62)
    with monkeypatch.context() as patch:
        script = "cd .git-ckpt-tmp/.git/draft/many; printf xx > 7.js; echo new > new"
        after(patch, Creator, "tree", lambda: sh(deleted, script))
        report = deleted.json("restore", "whole", status=3)
    assert gaps(report) == [("changed", "node_modules/many/7.js")]
    assert deleted.ckpt("show", f"{report['id']}:node_modules/many/new").stdout == "new\n"


def test_todays_rules_choose_its_tiers(deleted):
    deleted.configure('[scope]\nwatch = ["7.js"]\n')
    deleted.ckpt("save")
    deleted.ckpt("restore", "whole", status=None)
    found = tiers(deleted, "node_modules/many/7.js", "node_modules/many/8.js")
    assert found["node_modules/many/8.js"] == "vault"
    deleted.write("node_modules/many/7.js", "changed")
    assert tiers(deleted, "node_modules/many/7.js") == {"node_modules/many/7.js": "watched"}


@pytest.mark.parametrize("moment", ["before", "during"])
def test_it_comes_back_although_a_server_has_begun_to_fill_it(deleted, monkeypatch, moment):
    def serve():
        if not (deleted / "node_modules").exists():
            deleted.write("node_modules/.vite/deps.json", "new")
            deleted.write("node_modules/many/7.js", "the server's")

    with monkeypatch.context() as patch:
        after(patch, Creator, "__init__" if moment == "before" else "tree", serve)
        deleted.ckpt("restore", "whole")
    assert [each["path"] for each in deleted.json("diff", "whole")["changes"]] == ["node_modules/.vite/deps.json"]
    deleted.ckpt("undo")
    assert deleted.read("node_modules/many/7.js") == "the server's"
    deleted.ckpt("fsck")


def test_an_undo_that_something_got_in_the_way_of_is_finished_by_the_next(project, monkeypatch):
    before = project.snapshot()
    project.run("rm -r node_modules .env")
    with monkeypatch.context() as patch:
        after(patch, Creator, "__init__", lambda: project.write("node_modules", "in the way"))
        assert gaps(project.json("undo", status=3)) == [("changed", "node_modules")]
    (project / "node_modules").unlink()
    project.ckpt("undo")
    assert project.snapshot() == before
