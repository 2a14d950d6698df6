"""A project, or a linked worktree, is copied or moved with our store inside and its daemon running."""

import shutil

import pytest
from hook_client import Session
from inprocess import in_process, sh  # noqa: F401
from support import Project


def commands(project):
    return [each["command"] for each in reversed(project.json("log")) if each["kind"] == "command"]


@pytest.fixture
def hooked(project):
    project.ckpt("enable")
    Session(project).type("echo first > first")
    return project


def test_copytree_works_and_the_copy_goes_its_own_way(hooked, tmp_path):
    daemon = hooked.json("daemon", "status")["pid"]
    with Session(hooked).running("copy it"):
        copy = Project(shutil.copytree(hooked.root, tmp_path / "copy"))
    assert not copy.json("daemon", "status")["running"]
    copy.ckpt("daemon", "stop")
    assert copy.json("status")["running"] == []

    Session(copy).type("rm -r src .env")
    copy.ckpt("undo")
    assert copy.snapshot() == hooked.snapshot()
    assert commands(hooked) == ["echo first > first", "copy it"]
    assert hooked.json("daemon", "status")["pid"] == daemon
    copy.ckpt("fsck")


def test_a_moved_project_keeps_its_history(hooked, tmp_path):
    Session(hooked).begin("mv it")
    moved = Project(hooked.root.rename(tmp_path / "moved"))
    assert moved.json("status")["running"] == []
    Session(moved).type("rm .env")
    moved.ckpt("undo")
    moved.ckpt("undo")
    assert (moved.read(".env"), (moved / "first").exists()) == ("KEY=first-secret\n", False)


def test_a_copy_of_a_linked_worktree_is_another_workspace(hooked, tmp_path):
    hooked.git("worktree", "add", "-q", "../job")
    job, copy = Project(tmp_path / "job"), Project(tmp_path / "copy")
    Session(job).type("echo job > file")
    sh(hooked, "cp -a ../job ../copy")
    Session(copy).type("echo copy > file")
    Session(job).type("echo more >> file")
    assert (commands(job), commands(copy)) == (["echo job > file", "echo more >> file"], ["echo copy > file"])
    hooked.ckpt("gc")
    copy.ckpt("undo")
    assert (job.read("file"), copy.read("file")) == ("job\nmore\n", "job\n")

    moved = Project(job.root.rename(tmp_path / "moved"))
    Session(moved).type("touch after")
    assert (commands(moved)[1:], commands(copy)) == (["echo more >> file", "touch after"], ["echo copy > file"])
    hooked.ckpt("purge", "--all", "--force")
    assert sh(hooked, "find .git -name '*ckpt*'") == ""


def test_a_hook_that_cannot_reach_the_daemon_takes_its_own_checkpoint(hooked, needs):
    """From another network namespace, as in a sandbox, the daemon's socket is out of reach."""
    from git_ckpt.platform.installation import client_words

    words = [*client_words(), "begin", "--session", Session(hooked).pid]
    hooked.write(".git/ckpt/hook-settings", "deadline=60000\n")
    assert hooked.call(needs("bwrap"), "--dev-bind", "/", "/", "--unshare-net", *words, stdin="rm .env").stderr == ""
    assert commands(hooked)[-1] == "rm .env"
