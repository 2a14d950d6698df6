"""One budget for the vault and the git tier: what goes under pressure, and what is said about it."""

import os
import random
import select
from contextlib import suppress
from pathlib import Path

import pytest
from hook_client import Session
from inprocess import gaps, in_process  # noqa: F401
from store_support import assert_sound, disk_use, in_git, sql
from support import Project

from git_ckpt import api
from git_ckpt.hook_service import HookService

CURRENT_GIT = os.environ.get("GIT_CKPT_TEST_GIT")
SIZE = 100_000
BUDGET = 600 * 1024
EITHER_TIER = pytest.mark.parametrize("path", ["build/data", "data.bin"], ids=["vault", "git"])


def version(number):
    return random.Random(number).randbytes(SIZE)


def churn(project, path, numbers):
    """One command for each number, which rewrites a large file and edits a source. Returns their entries."""
    entries = []
    with api.open(project.root) as workspace:
        for number in numbers:
            with workspace.record(f"step {number}") as step:
                project.write(path, version(number))
                project.write("README.md", f"step {number}\n")
            entries.append(step.id)
    return entries


def limit(project, size=BUDGET, more=""):
    project.configure(f"[vault]\nmax_size = {size}\n{more}")


def content_size(project):
    return disk_use(project / ".git/ckpt/vault", project / ".git/objects")


@EITHER_TIER
def test_old_versions_go_and_history_stays(project, path):
    project.write(path, version(-99))
    project.commit()
    project.ckpt("save", "kept")
    limit(project, more="[gc]\nauto = false\n")
    start = content_size(project)
    entries = []
    for number in range(10):
        entries += churn(project, path, [number])
        assert content_size(project) - start < BUDGET + 2 * SIZE

    assert sql(project, "SELECT count(*) FROM checkpoints WHERE state IS NULL") == [(0,)]
    budget = project.json("status")["budget"]
    assert budget["used"] <= budget["limit"] == BUDGET and budget["dropped"] is None
    [thinned] = budget["thinned"]
    assert thinned["path"] == path.partition("/")[0] and thinned["versions"] >= 5
    assert f"{thinned['versions']} old versions of {thinned['path']}" in project.ckpt("status").stdout

    project.ckpt("undo")
    assert (project / path).read_bytes() == version(8)
    report = project.json("restore", entries[0], status=3)
    assert gaps(report) == [("watched", path)] and "was thinned" in report["gaps"][0]["reason"]
    assert (project.read("README.md"), (project / path).read_bytes()) == ("step 0\n", version(8))
    assert "was thinned" in project.ckpt("show", f"{entries[0]}:{path}", status=1).stderr
    project.ckpt("restore", "kept")
    assert (project / path).read_bytes() == version(-99)
    assert_sound(project)


@EITHER_TIER
def test_a_thinned_checkpoint_still_knows_what_the_file_held(project, path):
    entries = churn(project, path, range(5))
    limit(project, 350_000)
    assert project.json("gc", "--dry-run")["thinned"] == 2
    done = project.json("gc")
    assert (done["thinned"], done["dropped"]) == (2, 0)

    # Taking back the change from a thinned version, or to one, must not overwrite the later ones.
    for entry in entries[:3]:
        project.ckpt("undo", entry, "--", path, status=3)
        assert (project / path).read_bytes() == version(4)
    project.write(path, version(0))
    assert gaps(project.json("restore", entries[0])) == []


def test_a_log_that_fills_most_of_the_budget_can_grow_and_all_history_stays(project):
    log = project.write("build/log", random.Random(0).randbytes(5_000_000))
    limit(project, 7_000_000)
    with api.open(project.root) as workspace:
        for number in range(4):
            with workspace.record("serve") as step, log.open("a") as file:
                file.write(f"request {number}\n")
    budget = project.json("status")["budget"]
    assert (budget["thinned"], budget["dropped"]) == ([], None) and budget["used"] < 5_400_000
    project.ckpt("restore", f"{step.id - 3}^")
    assert log.stat().st_size == 5_000_000


def test_plain_git_sees_thinned_checkpoints_in_their_places(project):
    project.write("data.bin", "committed")
    project.commit()
    churn(project, "data.bin", range(5))
    reflog = ("log", "--walk-reflogs", "--date=unix", "--format=%gd", "refs/ckpt/auto")
    before = project.git(*reflog)
    limit(project, 350_000)

    project.ckpt("gc")

    assert project.git(*reflog) == before
    assert [project.git("show", f"refs/ckpt/auto@{{4}}:{path}") for path in ("README.md", "data.bin")] == [
        "step 0",
        "committed",
    ]
    (project / ".git/ckpt/journal.db").unlink()
    assert project.json("fsck")["checkpoints"] == 6


def test_checkpoints_go_only_when_thinning_is_not_enough(project):
    for number in range(5):
        (project / f"only{number - 1}").unlink(missing_ok=True)
        churn(project, f"only{number}", [number])
    limit(project, 250_000)

    done = project.json("gc")

    assert (done["thinned"], done["kept"]) == (0, 4) and done["size"] + done["git_size"] < 250_000
    assert content_size(project) < 270_000
    assert project.json("status")["budget"]["dropped"]["checkpoints"] == done["dropped"]
    assert f"the {done['dropped']} oldest automatic checkpoints" in project.ckpt("status").stdout
    assert_sound(project)


def test_what_was_staged_or_last_seen_is_never_thinned(project):
    [staged] = churn(project, "data.bin", [0])
    project.git("add", "data.bin")
    entries = churn(project, "data.bin", range(1, 6))
    project.run("rm data.bin")
    churn(project, "README.md", [6])
    limit(project, 350_000)
    assert project.json("gc")["thinned"]
    for entry, number in ((staged, 0), (entries[-1], 5)):
        project.ckpt("restore", entry, "--", "data.bin")
        assert (project / "data.bin").read_bytes() == version(number)


@EITHER_TIER
def test_hooks_make_room_although_nothing_is_published(project, path):
    """As when commands come faster than any gc."""
    limit(project)
    project.ckpt("enable")
    service = HookService(str(project.root), watch=False, log=pytest.fail)
    for number in range(12):
        project.write(path, version(number))
        assert service.answer({"verb": "editor"}) == {}
        assert disk_use(project / ".git/ckpt/vault") < BUDGET + 2 * SIZE
    service.close()

    assert sql(project, "SELECT count(*) FROM checkpoints WHERE state IS NULL") == [(0,)]
    assert project.json("status")["budget"]["thinned"] and project.json("save")["not_stored"] == []
    assert_sound(project)


def test_output_that_is_cleaned_and_built_again_churns(project):
    for number in range(4):
        project.run("rm -rf build")
        churn(project, "build/data", [number])
    limit(project, 350_000)
    done = project.json("gc")
    assert (done["thinned"], done["dropped"]) == (1, 0)


def test_a_version_that_came_back_and_was_then_deleted_stays(project):
    entries = churn(project, "build/data", [0, 1, 2, 3, 0])
    project.run("rm build/data")
    churn(project, "README.md", [9])
    limit(project, 450_000)
    churn(project, "build/other", [8])
    assert project.json("status")["budget"]["thinned"]
    project.ckpt("restore", entries[-1], "--", "build/data")
    assert (project / "build/data").read_bytes() == version(0)


def test_a_purge_takes_the_hash_of_a_thinned_version_too(project):
    entries = churn(project, "build/data", range(5))
    limit(project, 350_000)
    project.ckpt("gc")
    project.ckpt("purge", "build/data")
    project.write("build/data", version(0))
    assert "purge" in project.json("restore", entries[0], status=3)["gaps"][0]["reason"]


@pytest.mark.linux("/proc")
def test_a_daemon_that_is_never_idle_keeps_git_within_the_budget(project):
    limit(project, more="[hooks]\ndeadline = 100\n")
    project.ckpt("enable")
    session = Session(project)
    for number in range(12):
        with session.running("make"):
            project.write("data.bin", version(number))
            project.git("branch", f"b{number}")  # so each checkpoint is published at once
    session.type("true")
    wait_for_children_of_daemon(project)

    assert content_size(project) < BUDGET + SIZE
    assert (project / ".git/ckpt/daemon.log").read_text() == ""
    assert_sound(project)


def wait_for_children_of_daemon(project):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\0tidy\0%s\0" % os.fsencode(project.root)):
                select.select([fd := os.pidfd_open(int(pid))], [], [], 60)
                os.close(fd)


def test_thinning_in_a_reftable(tmp_path, monkeypatch):
    current = CURRENT_GIT or pytest.skip("needs a current git in GIT_CKPT_TEST_GIT")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(current)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    project = Project.create(tmp_path / "project", "--ref-format=reftable", "--object-format=sha256").populate()
    entries = churn(project, "data.bin", range(5))
    limit(project, 350_000)

    assert project.json("gc")["thinned"] == 2

    assert content_size(project) < 360_000 and in_git(project, "step 0")
    assert gaps(project.json("restore", entries[0], status=3)) == [("watched", "data.bin")]
    assert_sound(project)
