"""A power cut loses nothing that was acknowledged. Each test drops every write that had not reached a real disk."""

import os

import pytest
from disks import with_disks
from forked import ForkedProject, around
from hook_client import Session

from git_ckpt import api
from git_ckpt.platform import files as platform_files
from git_ckpt.restore.apply import Applier


def project_on(disk, files=5):
    """A new repository with staged files, a branch and a stash, none of which git has synced."""
    project = ForkedProject.create(disk / "project").populate()
    project.sh("git branch side; echo stashed >> README.md; git stash -q")
    for number in range(files):
        project.write(f"staged/{number}", f"content {number}\n")
    project.git("add", "staged")
    project.write("untracked", "only here\n")
    return project


def survivor(disks, disk):
    project = ForkedProject(disks.after_power_cut(disk) / "project")
    assert project.json("fsck")["repaired"] == []
    return project


@pytest.mark.parametrize(("kind", "files"), [("ext4", 51), ("xfs", 51), ("ext4", 600)])
@with_disks
def test_a_save_just_after_git_add_comes_back_whole(disks, kind, files):
    project = project_on(disk := disks.new(kind), files)
    project.ckpt("save", "first")
    project.sh("echo later > later; git add later")
    saved, refs = project.json("save"), project.git("for-each-ref")

    cut = survivor(disks, disk)
    assert cut.snapshot().get("staged/0") != project.snapshot()["staged/0"] or files > 500, "the cut dropped nothing"
    assert cut.git("for-each-ref") == refs
    cut.sh("rm -rf staged later .env")
    cut.ckpt("restore", saved["id"])
    assert cut.state() == project.state()
    assert cut.git("show", "stash:README.md") == "# project\nstashed"
    cut.assert_sound()


@with_disks
def test_a_save_that_stores_nothing_new_keeps_its_number(disks):
    project = project_on(disk := disks.new("ext4"))
    numbers = [project.json("save")["id"] for _ in range(3)]
    project.ckpt("drop", numbers.pop(0))
    cut = survivor(disks, disk)
    numbers.append(cut.json("save")["id"])
    assert [each["id"] for each in cut.json("list")] == sorted(set(numbers), reverse=True)
    assert len(set(numbers)) == 3


@with_disks
def test_what_a_begin_hook_made_safe_comes_back(disks):
    project = project_on(disk := disks.new("ext4"))
    project.ckpt("enable")
    session = Session(project)
    session.type("echo more > more; git add more; git commit -qm more; echo edited > README.md")
    project.write(".env", "KEY=newest\n")
    session.begin("rm -rf *")

    cut = survivor(disks, disk)
    assert cut.json("status")["enabled"]
    (entry,) = [each["id"] for each in cut.json("log") if each["command"] == "rm -rf *"]
    cut.ckpt("restore", f"{entry}^")
    assert cut.state() == project.state()


@pytest.mark.parametrize("files", [5, 600])
@with_disks
def test_a_restore_that_has_ended_stays_done(disks, files):
    project = project_on(disk := disks.new("ext4"), files)
    project.ckpt("save", "whole")
    project.sh("git rm -qrf staged; echo replaced > README.md; rm -r .env node_modules; git branch -qD side")
    wrecked = project.state()
    project.sh("sync -f .")
    project.ckpt("restore", "whole", "--refs")

    cut = survivor(disks, disk)
    assert cut.state() == project.state()
    assert cut.git("branch", "--list", "side")
    cut.ckpt("undo")
    assert cut.state() == wrecked


@with_disks
def test_a_restore_that_the_cut_interrupts_can_be_finished(disks):
    project = project_on(disk := disks.new("ext4"))
    project.ckpt("save", "whole")
    whole = project.state()
    project.sh("rm -r staged .env; echo only copy > README.md; sync -f .")

    def commit_names_only():
        """The file system's journal gets the renames, and the new files' content does not follow."""
        os.fsync(os.open(project.root, os.O_RDONLY))
        os._exit(9)

    project.ckpt("restore", "whole", prepare=[around(Applier, "run", after=commit_names_only)], status=9)
    cut = survivor(disks, disk)
    assert cut.read("README.md") not in ("# project\n", "only copy\n"), "the cut dropped nothing"
    cut.ckpt("restore", "--continue")
    assert cut.state() == whole
    cut.ckpt("undo")
    assert cut.read("README.md") == "only copy\n"


@with_disks
def test_a_save_does_not_lean_on_a_blob_that_an_earlier_cut_emptied(disks):
    project = project_on(disk := disks.new("ext4"))
    project.ckpt("save")
    project.sh("echo staged too late > late; git add late; sync late .git/index .git")
    cut = ForkedProject(disks.after_power_cut(disk) / "project")
    assert "is empty" in cut.call("git", "show", ":late", status=128).stderr
    cut.ckpt("save", "after")
    cut.sh("rm late")
    cut.ckpt("restore", "after")
    assert cut.read("late") == "staged too late\n"


def test_an_object_is_synced_only_once(project, monkeypatch):
    project.write("new", "one\n")
    synced = []
    monkeypatch.setattr(platform_files, "sync_all", synced.extend)
    with api.Workspace(project.root) as workspace:
        workspace.save()
        workspace.save()
        old = {str(path) for path in (project / ".git/objects").glob("??/*")}
        assert old.intersection(synced)
        synced.clear()
        project.git("add", project.write("staged", "two\n"))
        workspace.save()
    staged = project.git("rev-parse", ":staged")
    assert str(project / ".git/objects" / staged[:2] / staged[2:]) in synced
    assert len(old.intersection(synced)) <= 2  # the commits that labelled the two saves
