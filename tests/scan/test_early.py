"""The scan that a command starts before it has the lock."""

import pytest

from git_ckpt import api
from git_ckpt.git.repository import Discovery
from git_ckpt.scan.early import EarlyScan
from git_ckpt.scan.table import StatTable

pytestmark = pytest.mark.in_processes


@pytest.fixture
def scans(monkeypatch):
    """Gets an item for each scan that this process starts ahead of a checkpoint."""
    started, real = [], StatTable.scan_ahead
    monkeypatch.setattr(StatTable, "scan_ahead", lambda table, now: (started.append(now), real(table, now)))
    return started


def scanned_early(project):
    discovery = Discovery(str(project.root), with_settings=True)
    early = EarlyScan(discovery.finish())
    early.wait()
    return api.Workspace(project.root, discovery=discovery, early_scan=early)


def test_it_serves_one_checkpoint_and_no_more(project, scans):
    project.ckpt("save", "first")
    project.write("README.md", "second\n")
    with scanned_early(project) as workspace:
        second = workspace.save("second")
        assert len(scans) == 1
        project.write("README.md", "third\n")
        third = workspace.save("third")
    assert [project.git("show", f"{each.ref}:README.md") for each in (second, third)] == ["second", "third"]


@pytest.mark.parametrize("meanwhile", [("save", "between"), ("run", "--", "true"), ("gc",)])
def test_it_is_thrown_away_if_another_command_has_held_the_lock(project, scans, meanwhile):
    project.ckpt("save", "first")
    with scanned_early(project) as workspace:
        project.write("README.md", "newer\n")
        project.ckpt(*meanwhile)
        saved = workspace.save("last")
    assert len(scans) == 2
    assert project.git("show", f"{saved.ref}:README.md") == "newer"


def test_a_restore_saves_an_edit_that_came_after_it(project):
    project.ckpt("save", "first")
    project.write("README.md", "second\n")
    project.ckpt("save", "second")
    with scanned_early(project) as workspace:
        project.write("README.md", "just typed\n")
        workspace.restore("first")
    project.ckpt("undo")
    assert project.read("README.md") == "just typed\n"
