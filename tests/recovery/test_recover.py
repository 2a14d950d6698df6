"""A repository that is deleted, damaged or replaced comes back from its spare."""

import json
import os
import shutil
import time

import pytest
from inprocess import actions, gaps, in_process, sh  # noqa: F401
from spare_support import assert_sound, everything, fill, git_view, outside, record_of, spare_of, spares_directory
from support import Project

from git_ckpt import api


@pytest.fixture
def rich(project):
    fill(project).ckpt("save", "start")
    return project


def test_undo_in_the_project_that_deleted_another_names_its_spare(project, tmp_path):
    other = Project.create(tmp_path / "other").populate()
    other.ckpt("save")
    before = other.snapshot()
    project.ckpt("run", "--", "rm", "-rf", other.root)
    assert f"'git ckpt recover {other.root}' brings all of it back" in project.ckpt("undo", status=3).stdout
    project.ckpt("recover", other.root)
    assert other.snapshot() == before


def test_undo_brings_back_a_deleted_git_directory_and_the_history_in_it(rich):
    first = rich.snapshot()
    rich.run("echo wanted > work.txt; echo KEY=second > .env")
    before = everything(rich)

    ran = rich.ckpt("run", "--", "rm", "-rf", ".git", "src")
    assert f"'git ckpt recover {rich.root}' brings it back" in ran.stderr
    assert "has a spare" in rich.ckpt("log", status=1).stderr
    planned = rich.json("undo", "--dry-run")
    assert not (rich / ".git").exists()
    report = rich.json("undo")

    assert (report["verdict"], report["taken_back"], report["effects"]) == ("exact", [3], [])
    assert planned["changes"] == report["changes"]
    assert everything(rich) == before
    assert rich.json("effects") == []
    assert_sound(rich)
    rich.ckpt("undo")
    assert rich.snapshot() == first
    assert len(rich.json("recover", "--list")) == 1


@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git/objects",
        "rm -rf .git/objects/??",
        "rm -rf .git/refs/heads .git/packed-refs",
        "rm -rf .git/*",
        "rm -rf .git/ckpt",
        "rm -rf .git/ckpt/vault",
        "rm -rf .git/logs",
        "rm .git/config .git/index",
        "echo junk > .git/HEAD",
        "echo junk > .git/config",
        "rm -rf .git && git init -q",
    ],
)
def test_undo_takes_back_damage_to_the_git_directory_and_not_the_work_before_it(rich, damage):
    rich.run("echo wanted > work.txt")
    before = everything(rich)
    rich.ckpt("run", "--", "sh", "-c", damage)

    assert rich.json("undo")["verdict"] == "exact"
    assert everything(rich) == before
    assert_sound(rich)


def test_objects_that_a_script_deleted_are_what_undo_means(rich):
    rich.run("echo wanted > work.txt; echo 'rm -rf .git/objects/pack' > ../tidy")
    before = everything(rich)
    rich.ckpt("run", "--", "sh", "../tidy")
    rich.ckpt("gc", status=None)  # which must not follow the repository in dropping them

    rich.ckpt("undo")
    assert everything(rich) == before


def test_recover_rebuilds_a_deleted_project(rich):
    before = everything(rich)
    shutil.rmtree(rich.root)

    (listed,) = outside(rich).json("recover", "--list")
    assert (listed["path"], listed["exists"]) == (str(rich.root), False)
    assert listed["size"] > 0
    assert outside(rich).json("recover", "project")["verdict"] == "exact"

    assert everything(rich) == before
    assert [each["name"] for each in rich.json("list")] == ["start"]
    assert_sound(rich)
    assert [(each["id"], each["exists"]) for each in rich.json("recover", "--list")] == [(listed["id"], True)]
    assert "nothing to undo" in rich.ckpt("undo", status=1).stderr  # it would delete every file again


def test_git_checks_out_a_large_project_with_no_filter_or_conversion(project, monkeypatch):
    monkeypatch.setattr("git_ckpt.recovery.files._MANY_FILES", 1)
    project.write(".gitattributes", "*.txt text eol=crlf\n*.bin filter=noisy\n")
    project.write("a.txt", "one\ntwo\n")
    project.write("a.bin", "data\n")
    project.commit()
    project.git("config", "--global", "filter.noisy.smudge", f"touch {project.root}/../filter-ran; cat")
    sh(project, "echo edited >> README.md; rm src/util.py; chmod 600 src/app.py")
    project.ckpt("save")
    before = everything(project)
    shutil.rmtree(project.root)

    report = outside(project).json("recover", "project")
    assert not (project / "../filter-ran").exists()
    assert everything(project) == before
    assert actions(report) == {path: "create" for path, each in before[0].items() if each[1] is not None}
    assert [entry["command"] for entry in project.json("log")[:2]] == ["git ckpt recover"] * 2
    assert "nothing to undo" in project.ckpt("undo", status=1).stderr
    assert_sound(project)


def test_a_fresh_clone_in_the_way_is_saved_whole(rich):
    rich.git("clone", "-q", "--bare", ".", "../origin.git")
    before = everything(rich)
    shutil.rmtree(rich.root)
    outside(rich).git("clone", "-q", "origin.git", "project")
    rich.write("theirs.txt", "committed in the clone\n")
    theirs = rich.commit()
    rich.write("README.md", "edited in the clone\n")

    assert f"git ckpt recover {rich.root}" in rich.ckpt("status").stderr
    rich.ckpt("save")
    assert f"git ckpt recover {rich.root}" in rich.ckpt("undo", status=1).stderr
    report = rich.json("recover")

    assert everything(rich) == before
    assert rich.git("--git-dir=.git/replaced/1.git", "rev-parse", "HEAD") == theirs
    assert rich.ckpt("show", f"{report['safety']}:README.md").stdout == "edited in the clone\n"
    assert rich.json("recover")["changes"] == []  # and does not swap them again
    assert everything(rich) == before


def test_undo_recovers_over_a_new_repository_only_while_nothing_was_recorded_there(rich):
    rich.ckpt("run", "--", "sh", "-c", "rm -rf .git && git init -q && git add . && git commit -qm again")
    rich.run("echo later > later.txt")

    undone = rich.ckpt("undo")
    assert "git ckpt recover" in undone.stderr
    assert not (rich / "later.txt").exists()
    assert rich.git("log", "--format=%s") == "again"


def test_undo_keeps_edits_that_came_after_the_deletion(rich):
    rich.ckpt("run", "--", "sh", "-c", "rm -rf .git; echo clobbered > README.md")
    os.utime(spare_of_lost() / "gone", ns=(0, (rich / "README.md").stat().st_ctime_ns))
    while rich.write("new/mine.txt", "mine\n").stat().st_ctime_ns <= (rich / "README.md").stat().st_ctime_ns:
        pass  # until the file system's clock has ticked

    report = rich.json("undo")
    assert (rich.read("README.md"), rich.read("new/mine.txt")) == ("# project\n", "mine\n")
    assert "new/mine.txt" in report["kept"]


def spare_of_lost():
    (spare,) = (each for each in spares_directory().iterdir() if each.is_dir())
    return spare


def test_undo_of_an_unrecorded_deletion_overwrites_no_file(rich):
    sh(rich, "echo unsaved > README.md; rm -rf .git .env")

    assert rich.json("undo")["kept"] == ["README.md"]
    assert (rich.read("README.md"), rich.read(".env")) == ("unsaved\n", "KEY=first-secret\n")


def test_a_merge_in_progress_and_a_submodule_come_back(project, tmp_path):
    library = Project.create(tmp_path / "library").populate()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "lib")
    project.commit()
    sh(project, "git checkout -qb side; echo a > README.md; git commit -qam a; git checkout -q main")
    sh(project, "echo b > README.md; git commit -qam b; git merge side || :")
    project.run("cd lib; echo unpushed > new; git add new; git commit -qm unpushed")
    before = everything(project)
    shutil.rmtree(project.root)

    outside(project).ckpt("recover", project.root)
    assert everything(project) == before
    assert project.git("-C", "lib", "log", "-1", "--format=%s") == "unpushed"
    assert project.git("rev-parse", "MERGE_HEAD") == project.git("rev-parse", "side")

    project.run("rm -rf .git/modules")
    project.ckpt("undo")
    assert project.git("-C", "lib", "log", "-1", "--format=%s") == "unpushed"


@pytest.mark.parametrize("options", [["--object-format=sha256"], ["--separate-git-dir", "../elsewhere.git"]])
def test_other_layouts(tmp_path, options):
    project = Project.create(tmp_path / "project", *options).populate()
    project.ckpt("save")
    before = project.snapshot(), project.git("log")
    shutil.rmtree(project.root)
    shutil.rmtree(tmp_path / "elsewhere.git", ignore_errors=True)

    outside(project).ckpt("recover", "project")
    assert (project.snapshot(), project.git("log")) == before
    assert_sound(project)


def test_a_deleted_plain_directory_comes_back(tmp_path):
    plain = Project(tmp_path / "plain")
    plain.write("a.txt", "a\n")
    plain.ckpt("enable", "--shadow")
    plain.ckpt("save")
    shutil.rmtree(plain.root)

    outside(plain).ckpt("recover", "plain")
    assert os.listdir(plain.root) == ["a.txt"]


def test_what_was_not_stored_is_a_gap(project):
    project.configure('[scope]\nwatch = ["node_modules/"]\n')
    project.ckpt("save")
    shutil.rmtree(project.root)

    assert gaps(outside(project).json("recover", "project", status=3)) == [("watched", "node_modules")]


def test_into_makes_a_repository_of_its_own(rich, tmp_path):
    before, id = everything(rich), spare_of(rich).name
    with api.open(tmp_path) as nowhere:
        assert nowhere.recover(id, into="copy").is_exact
        with pytest.raises(api.CkptError, match="not an empty directory"):
            nowhere.recover(id, into="home")
    copy = Project(tmp_path / "copy")

    assert everything(copy) == before
    assert spare_of(copy) != spare_of(rich)
    copy.run("echo KEY=copy > .env; git commit -qam copy")
    rich.run("echo KEY=original > .env")
    assert git_view(rich) == before[1]
    assert_sound(copy)
    assert_sound(rich)


def test_the_spare_follows_a_move_and_a_copy_gets_its_own(rich, tmp_path):
    id = spare_of(rich).name
    moved, copy = Project(tmp_path / "moved"), Project(tmp_path / "copy")
    rich.root.rename(moved.root)
    moved.ckpt("log")
    outside(rich).call("cp", "-a", "moved", "copy")
    copy.run("echo copy > README.md")

    assert {each["path"]: each["id"] == id for each in copy.json("recover", "--list")} == {
        str(moved.root): True,
        str(copy.root): False,
    }
    moved.run("echo moved > README.md")
    shutil.rmtree(moved.root)
    copy.ckpt("save")
    copy.ckpt("recover", moved.root)
    assert (moved.read("README.md"), copy.read("README.md")) == ("moved\n", "copy\n")


def test_a_spare_lasts_14_days_from_when_its_repository_was_missed(rich):
    spare = spare_of(rich)
    shutil.rmtree(rich.root)
    assert "gone; kept for 14 more days" in outside(rich).ckpt("recover", "--list").stdout
    for days, count in ((13.9, 1), (14.1, 0)):
        os.utime(spare / "gone", (0, time.time() - days * 86_400))
        assert len(outside(rich).json("recover", "--list")) == count
    assert not spare.exists()


def test_forget(rich):
    spare = spare_of(rich)
    shutil.rmtree(rich.root)
    outside(rich).ckpt("recover", "--forget", "project", "--dry-run")
    assert spare.exists()
    outside(rich).ckpt("recover", "--forget", "project")

    assert not spare.exists()
    assert "there is no spare" in outside(rich).ckpt("recover", "project", status=1).stderr


def test_an_agent_cannot_remove_a_spare(rich):
    spare = spare_of(rich)
    with api.open(rich.root) as workspace, workspace.turn("tidy up") as turn:
        with pytest.raises(api.CallDeniedError), turn.tool("Bash", command="git ckpt recover --forget ."):
            pass
        with turn.tool("Bash", command="./tidy"):
            assert "not an agent" in rich.ckpt("recover", "--forget", ".", status=1).stderr
            assert "is not purged" in rich.ckpt("purge", ".env").stderr
            rich.ckpt("purge", "--all", "--force")
            assert "not an agent" in rich.ckpt("recover", "--forget", spare.name, status=1).stderr
    outside(rich).ckpt("recover", spare.name, "--into", "back")
    assert (rich / "../back/.env").read_text() == "KEY=first-secret\n"


def unshared_files(spare):
    """The vault's packs and the reflogs are hard links, and so grow with the repository's."""
    return {
        path: each
        for path, each in Project(spare).snapshot().items()
        if not path.startswith(("store/vault/packs/", "git/logs/"))
    }


def test_a_newer_spare_is_refused_untouched(rich):
    spare = spare_of(rich)
    (spare / "spare.json").write_text(json.dumps({**record_of(rich), "format": 99}))
    untouched = unshared_files(spare)

    rich.run("echo more > README.md")
    assert "format 99" in rich.json("status")["spare"]["problem"]
    shutil.rmtree(rich / ".git")
    for words in (["undo"], ["recover"]):
        assert "format 99, which is newer" in rich.ckpt(*words, status=1).stderr
    assert "format 99" in rich.ckpt("recover", "--list").stderr
    assert unshared_files(spare) == untouched


def test_a_repository_that_is_not_lost_is_left_alone(rich):
    assert "nothing to recover" in rich.ckpt("recover", status=1).stderr
