"""The parts of the extension that need no editor, under `node --test`, and the query that its status bar makes."""

import shutil
from pathlib import Path

from support import Project

from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.workspace import Workspace


def run_node_tests(project, needs, name):
    done = project.call(needs("node"), "--test", "--test-reporter=tap", Path(__file__).with_name(name))
    assert "# fail 0" in done.stdout and "# pass 0" not in done.stdout


def test_the_logic(empty, needs):
    run_node_tests(empty, needs, "logic.test.js")


def test_the_extension_reads_a_real_journal_a_page_at_a_time(project, needs, tmp_path):
    Project.create(tmp_path / "untouched")
    project.ckpt("save")
    with Workspace(discover(str(project.root))) as ws, ws.store.transaction():
        for number in range(2, 251):
            ws.journal.add(CommandEntry(command=f"echo {number}", began=number, ended=number, exit=0))
    run_node_tests(project, needs, "repository.test.js")


def test_the_brief_status_says_whether_recording_is_on_and_writes_nothing(project, home):
    before = sorted(project.root.rglob("*"))
    off = {"workspace": str(project.root), "enabled": False, "has_journal": False, "lost": None}
    assert project.json("status", "--brief", cwd="src") == off
    assert project.json("status", "--brief", cwd=home) == {**off, "workspace": None}
    assert sorted(project.root.rglob("*")) == before

    project.ckpt("enable")
    project.ckpt("save")
    project.write("new", "")
    assert project.ckpt("status", "--brief").stdout == f"Recording is on in {project.root}\n"
    assert [entry["kind"] for entry in project.json("log")] == ["save"]

    shutil.rmtree(project / ".git")
    assert "is gone, but it has a spare" in project.json("status", "--brief")["lost"]
