"""Each gets a clear message, and nothing is lost."""

import ctypes
import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from inprocess import gaps, sh
from inprocess import in_process as in_process
from support import Project

from git_ckpt.capture.contents import Contents
from git_ckpt.scan import reader

pytestmark = pytest.mark.in_processes

COMMANDS = ["save", "list", "show", "diff", "restore a", "undo", "redo", "revert 1", "scope", "log", "drop a", "run x"]


@pytest.mark.parametrize(
    ("directory", "message"),
    [("plain", "not a git repository"), ("bare", "bare repository"), ("project/.git", "inside the git directory")],
)
def test_where_there_is_no_workspace(empty, tmp_path, directory, message):
    sh(empty, "mkdir ../plain; git init -q --bare ../bare")
    place = Project(tmp_path / directory)
    before = place.snapshot()
    for command in COMMANDS:
        assert message in place.json(*command.split(), status=1)["error"]
    assert place.snapshot() == before


@pytest.mark.parametrize(
    "line",
    ["sav", "save a b", "save --nope", "restore", "restore a --head -- x", "restore a --abort", "log -n x", "run --"],
)
def test_usage_errors(empty, line):
    done = empty.ckpt(*line.split(), status=2)
    assert done.stdout == "" and done.stderr.startswith("error: ")


def test_before_any_checkpoint(empty):
    for command in ("diff", "show", "restore latest", "drop latest"):
        assert "no checkpoint yet" in empty.ckpt(*command.split(), status=1).stderr


def test_a_fifo_is_never_opened_or_removed(project):
    sh(project, "mkfifo old")
    assert [each["path"] for each in project.json("save", "a")["not_stored"]] == ["old"]
    sh(project, "mkfifo new; rm README.md; mkfifo README.md")
    before = project.snapshot()
    assert gaps(project.json("restore", "a", status=3)) == [("watched", "README.md"), ("watched", "new")]
    assert project.snapshot() == before


def _obey_permissions():
    """Takes from root the two capabilities with which it reads anything."""
    for capability in (1, 2) if os.geteuid() == 0 else ():
        ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP


def test_what_cannot_be_read_is_named_and_left(project):
    def ckpt(*words, **options):
        return json.loads(project.call("git-ckpt", *words, "--json", preexec_fn=_obey_permissions, **options).stdout)

    ckpt("save", "open")
    saved = project.snapshot()
    sh(project, "echo only-copy > README.md; chmod 0 README.md src")
    listed = {(each["path"], each["reason"]) for each in ckpt("save", "closed")["not_stored"]}
    assert listed == {("README.md", "not readable"), ("src", "not readable")}
    assert gaps(ckpt("restore", "open", status=3)) == [("watched", "README.md"), ("watched", "src")]
    sh(project, "chmod 644 README.md; chmod 755 src")
    ckpt("restore", "closed", status=3)
    assert (project.read("README.md"), project.read("src/util.py")) == ("only-copy\n", "def util(): ...\n")
    ckpt("restore", "open")
    assert project.snapshot() == saved


@pytest.mark.parametrize(
    "script",
    [
        "rm README.md",
        "rm -r src node_modules",
        "echo longer than it was > README.md; : > .env",
        "rm README.md; ln -s src README.md",
        "rm README.md; mkfifo README.md",
        "rm README.md; mkdir README.md; touch README.md/inside",
        "rm -r src; touch src",
    ],
)
def test_a_change_between_the_scan_and_the_read(project, monkeypatch, script):
    original = Contents.store

    def overtaken(self, unread):
        sh(project, script)
        original(self, unread)

    with monkeypatch.context() as patch:
        patch.setattr(Contents, "store", overtaken)
        project.ckpt("save", "racing")
    project.git("fsck", "--strict")
    project.ckpt("save", "calm")
    calm = project.snapshot()
    sh(project, "find . -mindepth 1 ! -path './.git/*' ! -name .git ! -type p -delete")
    project.ckpt("restore", "calm")
    assert project.snapshot() == calm


@pytest.mark.parametrize("size", [10, 5 << 20])
def test_a_file_that_never_holds_still_is_reported_and_is_a_gap(project, monkeypatch, size):
    file, read_chunks, store = project.write("busy", "x" * size), reader._chunks, Contents.store

    def grow():
        with file.open("a") as stream:
            stream.write("more")

    with monkeypatch.context() as patch:
        patch.setattr(Contents, "store", lambda *arguments: grow() or store(*arguments))
        patch.setattr(reader, "_chunks", lambda *arguments: grow() or read_chunks(*arguments))
        assert "busy: it kept changing while it was read" in project.ckpt("save", "a").stdout
    assert project.json("save")["unsettled"] == []
    assert gaps(project.json("restore", "a", status=3)) == [("unsettled", "busy")]
    project.git("fsck", "--strict")


def test_a_locked_index_stops_a_restore_before_it_changes_anything(project):
    project.ckpt("save", "a")
    sh(project, "git rm -q README.md; touch .git/index.lock")
    assert "index.lock" in project.ckpt("restore", "a", status=1).stderr
    assert not (project / "README.md").exists() and (project / ".git/index.lock").exists()


def test_a_newer_journal_is_refused_untouched(project):
    project.ckpt("save")
    with closing(sqlite3.connect(project / ".git/ckpt/journal.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (project / ".git/ckpt/journal.db").read_bytes()
    assert "format 99" in project.ckpt("save", status=1).stderr
    assert (project / ".git/ckpt/journal.db").read_bytes() == before


def test_a_newer_checkpoint_is_refused(project):
    commit = project.git("commit-tree", "HEAD^{tree}", "-m", "later", "-m", "Ckpt-Format: 99")
    assert "format 99" in project.ckpt("restore", commit, status=1).stderr


def test_git_is_heard_when_the_caller_ignores_its_children(project):
    def ignoring():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    for directory, status in ((project.root, 0), (os.environ["HOME"], 1)):
        assert (
            subprocess.run(["git-ckpt", "save"], cwd=directory, preexec_fn=ignoring, capture_output=True).returncode
            == status
        )
