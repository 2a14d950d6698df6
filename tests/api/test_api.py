"""The Python API: the manual's examples, and what it promises a program that embeds it."""

import os
import re
import signal
from pathlib import Path

import pytest

from git_ckpt import api

PAGE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_of_the_manual(project, monkeypatch, example):
    monkeypatch.chdir(project.root)
    exec(example, {})


def test_the_manual_lists_methods_that_exist():
    listed = re.findall(r"`(\w+)`", PAGE.partition("| Area | Methods |")[2])
    assert len(listed) > 40 and [name for name in listed if not hasattr(api.Workspace, name)] == []


def process_state():
    os.umask(umask := os.umask(0))
    return os.getcwd(), umask, dict(os.environ), [signal.getsignal(each) for each in signal.valid_signals()]


def test_it_leaves_the_process_alone_and_agrees_with_the_json(project, capfd):
    before, descriptors = process_state(), os.listdir("/dev/fd")
    with api.open(project / "src") as workspace:
        workspace.save("start")
        assert workspace.run(["rm", "util.py"]).paths == ["src/util.py"]
        assert api.to_json(workspace.log(["util.py"])) == project.json("log", "--", "src/util.py")
        assert api.to_json(workspace.diff()) == project.json("diff")
        assert api.to_json(workspace.undo(dry_run=True)) == project.json("undo", "--dry-run")
        assert workspace.undo(paths=["util.py"]).changes[0].path == "src/util.py"
        assert workspace.show_file("start", "./util.py").content == project.read("src/util.py")
    assert (process_state(), capfd.readouterr()) == (before, ("", ""))
    assert len(os.listdir("/dev/fd")) == len(descriptors)


def test_a_step_that_raises_is_recorded_and_can_be_undone(project):
    with api.open(project.root) as workspace:
        with pytest.raises(FileNotFoundError), workspace.record("clean"):
            (project / ".env").unlink()
            (project / "absent").unlink()
        assert [(entry.exit, entry.paths) for entry in workspace.log()] == [(1, [".env"])]
        assert workspace.undo().is_exact and project.read(".env") == "KEY=first-secret\n"


def test_the_gate_holds_a_tool_call_until_someone_approves(project):
    project.configure('[gate]\nagents = "ask"\n')
    ran = []
    for answer in (None, lambda _: False, lambda _: True):
        with api.open(project.root, ask=answer) as workspace, workspace.turn("publish") as turn:
            try:
                with turn.tool("shell", command="git push --force"):
                    ran.append(True)
            except api.CallDeniedError:
                ran.append(False)
    assert ran == [False, False, True]


def test_failures_are_our_errors(project, tmp_path):
    with pytest.raises(api.NoWorkspaceError), api.open(tmp_path / "home") as workspace:
        workspace.log()
    with pytest.raises(api.CkptError, match="absent"), api.open(tmp_path / "absent") as workspace:
        workspace.save()
    with api.open(project.root) as workspace:
        with pytest.raises(api.CkptError, match="unknown checkpoint 'absent'"):
            workspace.restore("absent")
        with pytest.raises(api.UsageError, match="list of words"):
            workspace.run("make all")


def test_a_restore_may_remove_the_directory_that_it_runs_in(project):
    project.ckpt("save", "start")
    project.write("new/file", "")
    assert [change["path"] for change in project.json("restore", "start", cwd="new")["changes"]] == ["new/file"]
