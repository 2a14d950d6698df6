"""Folded case, coarse timestamps and mounts, on the real file systems."""

import pytest
from disks import with_disks
from forked import ForkedProject, changes_of, gaps_of, round_trip
from hook_client import Session


def project_in(directory):
    return ForkedProject.create(directory / "project").populate()


@with_disks
def test_a_name_that_changes_only_in_case_is_changed_back(disks):
    project = project_in(disks.new("exfat"))
    project.write("src/.DS_Store", "stays")
    scripts = [
        "mv README.md x; mv x readme.md; mv .env x; mv x .ENV; echo edited >> .ENV",
        "mv src x; mv x Src; echo new > Src/new; mv Src/app.py x; mv x Src/App.py",
        "mv node_modules x; mv x/pad x/y; mv x/y x/PAD; mv x NODE_MODULES",
        "rm README.md; mkdir readme.md; touch readme.md/inside",
    ]
    for number, script in enumerate(scripts):
        round_trip(project, script, f"before{number}")
        project.ckpt("restore", f"before{number}")
    assert "first-secret" not in project.objects()
    project.ckpt("fsck")


@with_disks
def test_a_path_is_not_restored_over_another_spelling_that_stays(disks):
    project = project_in(disks.new("exfat"))
    project.ckpt("save", "before")
    project.sh("rm README.md; echo other > Readme.md")
    assert gaps_of(project.json("restore", "before", "--", "README.md", status=3)) == [("blocked", "README.md")]
    assert project.read("Readme.md") == "other\n"


@pytest.mark.parametrize("kind", ["coarse ext4", "exfat"])
@with_disks
def test_changes_within_one_tick_are_all_seen(disks, kind):
    project = project_in(disks.new(kind))
    project.ckpt("enable")
    session = Session(project)
    for number in range(4):
        # Two writes of the index or of a ref can give it its old inode back.
        session.type(f"printf {number} | tee README.md > .env; git add README.md; git update-index --force-write-index")
    for number in reversed(range(3)):
        project.ckpt("undo")
        assert (project.read("README.md"), project.read(".env"), project.git("show", ":README.md")) == (
            str(number),
        ) * 3


@pytest.fixture
def hooked(project):
    project = ForkedProject(project.root)
    project.ckpt("enable")
    return project


def last_paths(project):
    return project.json("log")[0]["paths"]


@with_disks
def test_the_daemon_follows_a_file_system_that_is_mounted_later(disks, hooked):
    session = Session(hooked)
    session.type("mkdir data")
    disks.new("ext4", hooked / "data")
    session.type("echo one > data/file")
    assert last_paths(hooked) == ["data/file"]
    session.type("echo two > data/file")
    hooked.ckpt("undo")
    assert hooked.read("data/file") == "one\n"
    disks.unmount(hooked / "data")
    session.type("echo below > data/other")
    assert last_paths(hooked) == ["data/other"]


@with_disks
def test_a_bind_mounted_file_is_seen_and_restored_in_place(disks, hooked):
    source = hooked.write("../source", "KEY=mounted\n")
    session = Session(hooked)
    session.type("true")
    disks.mount(hooked / ".env", "--bind", source)
    session.type("true")
    session.type("echo KEY=changed-by-its-other-name > ../source")
    assert last_paths(hooked) == [".env"]
    assert changes_of(hooked.json("undo", status=None)) == {".env": "modify"}
    assert source.read_text() == "KEY=mounted\n"


@with_disks
def test_what_a_mount_forbids_is_a_gap_and_the_rest_is_restored(disks, hooked):
    hooked.ckpt("save", "before")
    hooked.sh("echo edited | tee README.md src/app.py ../source; mkdir volume; touch new ../empty")
    disks.mount(hooked / "src", "--bind", "-o", "ro", hooked / "src")
    disks.mount(hooked / ".env", "--bind", "-o", "ro", hooked / "../source")
    disks.mount(hooked / "new", "--bind", hooked / "../empty")
    disks.mount(hooked / "volume", "-t", "tmpfs", "none")
    hooked.write("volume/data", "someone's\n")

    expected = [("denied", path) for path in (".env", "new", "src", "volume")]
    assert sorted(gaps_of(hooked.json("restore", "before", "-n", status=3))) == expected
    report = hooked.json("restore", "before", status=3)
    assert (sorted(gaps_of(report)), changes_of(report)) == (expected, {"README.md": "modify"})
    assert (hooked.read("README.md"), hooked.read("volume/data")) == ("# project\n", "someone's\n")


@with_disks
def test_a_directory_that_is_mounted_from_the_same_disk_is_restored(disks, hooked):
    disks.mount(hooked / "src", "--bind", hooked / "src")
    round_trip(hooked, "echo edited > src/app.py; rm src/util.py")


@with_disks
def test_a_full_mount_is_refused_before_anything_changes(disks, hooked):
    hooked.write("data/large", bytes(200_000))
    hooked.ckpt("save", "before")
    disks.mount(hooked / "data", "-t", "tmpfs", "-o", "size=64k", "none")
    assert "the disk at 'data' has" in hooked.ckpt("restore", "before", status=1).stderr


@with_disks
def test_an_immutable_file_is_a_gap(disks):
    project = project_in(disks.new("ext4"))
    project.ckpt("save", "before")
    project.sh("echo edited | tee README.md src/app.py; chattr +i README.md")
    report = project.json("restore", "before", status=3)
    assert (gaps_of(report), changes_of(report)) == ([("denied", "README.md")], {"src/app.py": "modify"})
