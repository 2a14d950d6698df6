"""`log` as editors use it: the stream, and a journal and refs that are up to date."""

import fcntl
import json
import os
import select
import subprocess

import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt.capture import recording
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.workspace import Workspace


@pytest.fixture
def follow(project):
    started = []

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
        started.append(subprocess.Popen(["git-ckpt", "log", "--follow", *words], cwd=project.root, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def line(process):
    assert select.select([process.stdout], [], [], 30)[0]
    return process.stdout.readline().decode()


def until(process, **wanted):
    while not wanted.items() <= (document := json.loads(line(process))).items():
        pass
    return document


def test_the_stream_has_each_entry_when_it_begins_ends_and_is_undone(project, follow):
    project.ckpt("save", "one")
    project.ckpt("save", "two")
    stream = follow("--json")
    assert [json.loads(line(stream)) for _ in range(2)] == project.json("log")[::-1]
    with Workspace(discover(str(project.root))) as ws:
        entry = recording.begin(ws, CommandEntry(command="two\nlines"), os.getpid())
        assert until(stream, id=3)["ended"] is None
        project.write("made", "x")
        recording.end(ws, entry, 7)
    assert until(stream, id=3, exit=7) == project.json("log")[0]
    project.ckpt("undo")
    assert until(stream, id=3, undone=4)["paths"] == ["made"]


def test_it_follows_paths_for_a_person_and_ends_quietly_with_its_reader(project, follow):
    project.run("touch a")
    stream = follow("--", "a")
    assert ["touch a" in line(stream), line(stream).split()] == [True, ["a"]]
    project.run("touch b")
    project.run("rm a b")
    assert ["rm a b" in line(stream), line(stream).split()] == [True, ["a"]]
    stream.stdout.close()
    assert (stream.wait(30), stream.stderr.read()) == (0, b"")


def test_it_says_when_the_journal_goes(project, follow):
    project.ckpt("save")
    stream = follow("--json")
    until(stream, id=1)
    (project / ".git/ckpt/journal.db").unlink()
    assert stream.wait(30) == 1
    assert stream.stderr.read().startswith(b"error: the journal was deleted or replaced\n")


def test_the_log_of_a_path_has_an_edit_made_just_now(project):
    assert project.json("log", "--", ".env") == []
    assert project.git("for-each-ref", "refs/ckpt") == ""  # it takes no first checkpoint
    project.ckpt("save")
    project.write(".env", "KEY=new\n")
    assert [(each["source"], each["paths"]) for each in project.json("log", "--", ".env")] == [("outside", [".env"])]


def test_log_publishes_unless_it_would_have_to_wait(project):
    project.ckpt("save")
    project.write("README.md", "pending\n")
    with Workspace(discover(str(project.root))) as ws:
        recording.moment(ws, CommandEntry(command="true"), os.getpid())
    with open(project / ".git/ckpt/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.call("git", "ckpt", "log")
    assert project.git("show", "refs/ckpt/auto:README.md") == "# project"
    project.ckpt("log")
    assert project.git("show", "refs/ckpt/auto:README.md") == "pending"
