"""What the spare holds and costs, where it lies, and that it never gets in the way."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from inprocess import all_objects, in_process, sh  # noqa: F401
from spare_support import (
    assert_sound,
    everything,
    fill,
    holds,
    objects_in,
    outside,
    record_of,
    spare_of,
    spares_directory,
)
from support import Project

from git_ckpt import api
from git_ckpt.store.replica import Replica

CANARY = "canary-7f3a9c"


def dump(directory):
    with closing(sqlite3.connect(directory / "journal.db")) as db:
        return sorted(line for line in db.iterdump() if "sqlite_sequence" not in line)


def lose_and_recover(project):
    before = everything(project)
    shutil.rmtree(project.root)
    outside(project).ckpt("recover", project.root)
    assert everything(project) == before
    assert_sound(project)


@pytest.fixture
def other_file_system(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs /dev/shm on a file system of its own")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


def test_it_is_private_and_shares_objects_and_the_vault_with_the_repository(project):
    project.write("build/large", os.urandom(5_000_000))
    project.write("data", os.urandom(1_000_000))
    fill(project).commit()
    project.ckpt("save")

    status = project.json("status")["spare"]
    assert status["directory"] == str(spare_of(project))
    assert spare_of(project).stat().st_mode & 0o777 == 0o700
    assert status["own_size"] < 400_000 < 6_000_000 < status["size"]
    assert "hard link shares" in project.ckpt("scope").stdout


def test_the_journal_is_copied_row_by_row_unless_an_update_was_missed(project, monkeypatch):
    project.ckpt("save", "one")
    whole_copies, copy_everything = [], Replica.copy_everything
    monkeypatch.setattr(Replica, "copy_everything", lambda *args: whole_copies.append(copy_everything(*args)))
    project.run("echo KEY=2 > .env; git commit -qam more --allow-empty; curl -X POST nowhere.invalid --version")
    for words in (["undo", "-n"], ["undo"], ["drop", "one"], ["purge", ".env"], ["gc"]):
        project.ckpt(*words, status=None)
        assert dump(spare_of(project) / "store") == dump(project / ".git/ckpt"), words
    assert len(whole_copies) == 0

    project.configure("[spare]\nenabled = false\n")
    project.run("git commit -qam unseen --allow-empty; echo KEY=3 > .env")
    project.configure("")
    with api.open(project.root) as workspace, workspace.record("nothing"):
        assert len(whole_copies) == 1
    lose_and_recover(project)


def test_a_damaged_or_deleted_spare_is_made_again(project):
    project.ckpt("save")
    (spare_of(project) / "store/journal.db").write_bytes(b"junk" * 5000)
    project.ckpt("save")
    assert dump(spare_of(project) / "store") == dump(project / ".git/ckpt")
    with api.open(project.root) as workspace:
        workspace.save()
        shutil.rmtree(spares_directory())
        workspace.save()
    lose_and_recover(project)


def test_a_spare_that_cannot_be_written_is_only_a_warning(project, tmp_path):
    (tmp_path / "file").touch()
    project.configure(f'[spare]\ndirectory = "{tmp_path}/file/spares"\n')
    assert project.ckpt("save").stderr == ""
    assert "the spare cannot be written" in project.json("status")["problems"][0]

    project.configure(f'[spare]\ndirectory = "{tmp_path}/spares"\n')
    project.ckpt("save")
    assert project.json("status")["problems"] == []
    assert spare_of(project).resolve().parent == tmp_path / "spares"
    lose_and_recover(project)  # although the setting went with it


def test_it_can_be_turned_off_but_not_by_a_committed_file(project):
    project.configure("[spare]\nenabled = false\n")
    project.ckpt("save")
    assert not spares_directory().exists()
    assert "off: deleting .git deletes the checkpoints" in project.ckpt("status").stdout

    project.configure("")
    project.write(".ckpt.toml", '[spare]\nenabled = false\ndirectory = "/tmp"\n')
    assert "git ckpt trust" in project.ckpt("save").stderr
    assert spare_of(project).resolve().parent == spares_directory()


def test_a_home_directory_that_is_a_workspace_does_not_store_its_own_spare(home):
    dotfiles = Project(home)
    dotfiles.git("init", "-q")
    dotfiles.ckpt("save")
    dotfiles.ckpt("save")
    assert dotfiles.json("scope", "--", ".local/state/git-ckpt")["paths"][0]["tier"] == "skipped"


def test_old_packs_are_cut_down_to_what_checkpoints_need(project, tmp_path):
    project.write("garbage", "never in a checkpoint")
    garbage = project.git("hash-object", "-w", "garbage")
    (project / "garbage").unlink()
    project.run("echo only-in-a-checkpoint > draft.txt")
    project.run("rm draft.txt")
    sh(project, "git update-ref -d refs/ckpt/auto; git gc -q --prune=now")
    assert "only-in-a-checkpoint" not in all_objects(project)
    project.ckpt("save")

    held = objects_in(spare_of(project), tmp_path / "scratch")
    assert b"only-in-a-checkpoint" in held
    assert garbage.encode() not in held
    project.ckpt("restore", "1")
    assert project.read("draft.txt") == "only-in-a-checkpoint\n"

    project.configure("[spare]\nmax_size = 0\n")
    project.ckpt("gc")
    assert not list(spare_of(project).glob("objects/pack/kept-*"))


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
def test_purge_reaches_the_spare_without_waiting_for_git_to_prune(project, tmp_path, packing):
    project.write("leak.txt", f"{CANARY}\n")
    project.write(".env", f"{CANARY}-ignored\n")
    project.run(f"rm leak.txt .env; {packing}")
    assert holds(spare_of(project), CANARY.encode(), tmp_path / "scratch")

    project.ckpt("purge", "leak.txt", ".env")
    project.run("git commit -q --allow-empty -m more")
    assert not holds(spare_of(project), CANARY.encode(), tmp_path / "scratch")
    # git finds this blob among its unreachable objects, and does not write it again.
    project.run(f"echo {CANARY} > meant.txt; git add .; git commit -qm meant")
    lose_and_recover(project)


def test_purge_all_removes_it(project):
    project.ckpt("save")
    spare = spare_of(project)
    project.ckpt("purge", "--all", "--force")
    assert not spare.exists()
    assert project.json("recover", "--list") == []


def test_on_another_file_system_it_is_a_copy(project, other_file_system):
    project.configure(f'[spare]\ndirectory = "{other_file_system}"\n')
    fill(project).ckpt("save")
    project.run("echo KEY=more > .env; git commit -qm more")
    project.run("git gc -q --prune=now; echo KEY=yet-more > .env")

    assert record_of(project)["uncopied"] == []
    lose_and_recover(project)
    project.ckpt("restore", "1", "--", ".env")
    assert project.read(".env") == "KEY=first-secret\n"


def test_on_another_file_system_what_no_remote_has_comes_first(project, other_file_system):
    project.write("data", os.urandom(400_000))
    project.commit()
    sh(project, "git clone -q --bare . ../origin.git; git remote add origin $PWD/../origin.git; git fetch -q")
    sh(project, "echo unpushed > README.md; git commit -qam unpushed; git gc -q")
    project.configure(f'[spare]\ndirectory = "{other_file_system}"\nmax_size = "200 KiB"\n')
    project.ckpt("save")
    assert "objects that a remote has" in project.ckpt("scope").stdout
    before = everything(project)
    shutil.rmtree(project.root)

    assert "git fetch" in outside(project).ckpt("recover", "project", status=1).stderr
    outside(project).git("clone", "-q", "origin.git", "project")
    project.ckpt("recover")
    assert everything(project) == before
    assert_sound(project)
