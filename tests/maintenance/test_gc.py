"""What `gc` drops, and above all what it keeps."""

import fcntl
import os
import random
import shutil
import time

import pytest
from hook_client import Session
from inprocess import in_process  # noqa: F401
from store_support import DAY, age, assert_sound, corrupt, hash_of, in_git, in_store, is_kept, noise, sql, vault_files
from support import Project

from git_ckpt.capture import recording
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import PromptEntry, Transcript
from git_ckpt.maintenance import gc, schedule
from git_ckpt.workspace import Workspace

CURRENT_GIT = os.environ.get("GIT_CKPT_TEST_GIT")


def edit(project, word):
    """One command, which changes a file in git and one in the vault. Returns its entry's number."""
    return project.run(f"printf 'public-%s' {word} > README.md; printf 'private-%s' {word} > .env")["id"]


def logged(project):
    return project.git("log", "--walk-reflogs", "--format=%H", "refs/ckpt/auto").split()


def test_old_checkpoints_leave_the_vault_the_journal_and_git(project):
    old, last_old = edit(project, "one"), edit(project, "two")
    age(project, 31)
    project.configure("[gc]\nauto = false\n")
    new = edit(project, "three")

    done = project.json("gc")

    assert (done["dropped"], done["kept"], done["forgotten"]) == (2, 2, 1)
    assert [entry["id"] for entry in project.json("log")] == [new, last_old]
    assert "unknown checkpoint" in project.ckpt("restore", old, status=1).stderr
    assert "is gone" in project.ckpt("restore", f"{last_old}^", status=1).stderr
    assert len(logged(project)) == 2
    assert not in_store(project, "private-one") and not in_git(project, "public-one")
    assert_sound(project)
    project.ckpt("undo")
    assert (project.read("README.md"), project.read(".env")) == ("public-two", "private-two")


def test_the_state_before_todays_mistake_is_kept_however_old(project):
    edit(project, "work")
    age(project, 400)
    before = project.snapshot()
    project.run("rm -rf .env src")
    assert project.json("gc")["kept"] == 2
    project.ckpt("undo")
    assert project.snapshot() == before


@pytest.mark.parametrize("limit", ["[gc]\nmax_days = 0", "[gc]\nmax_count = 1", "[vault]\nmax_size = 1"])
def test_saved_and_safety_checkpoints_outlast_every_limit(project, limit):
    edit(project, "saved")
    project.ckpt("save", "kept")
    saved = project.snapshot()
    edit(project, "passing")
    edit(project, "safety")
    left = project.snapshot()
    safety = project.json("restore", "kept")["safety"]
    edit(project, "newest")
    project.configure(limit)

    assert project.json("gc")["dropped"] == 2
    assert not in_store(project, "private-passing") and not in_git(project, "public-passing")
    assert_sound(project)
    for name, state in ((safety, left), ("kept", saved)):
        project.ckpt("restore", name, status=None)
        assert {path: found for path, found in project.snapshot().items() if path in state} == state


def test_a_safety_checkpoint_expires_in_the_end(project):
    project.configure("[gc]\nmax_days = 1\nauto = false\n")
    project.ckpt("save", "start")
    edit(project, "safety")
    project.ckpt("restore", "start")
    age(project, 13)
    project.ckpt("gc")
    assert in_store(project, "private-safety")
    age(project, 2)
    project.ckpt("gc")
    assert not in_store(project, "private-safety")


def test_a_full_vault_keeps_the_newest_that_fit(project):
    for number in range(5):
        (project / f"build/out{number - 1}").unlink(missing_ok=True)
        project.write(f"build/out{number}", random.Random(number).randbytes(100_000))
        project.run("true")
    project.configure('[vault]\nmax_size = "250 KiB"\n')
    before = [path.read_bytes() for path in vault_files(project)], logged(project), project.json("log")
    assert project.json("gc", "--dry-run")["dropped"] == 3
    assert ([path.read_bytes() for path in vault_files(project)], logged(project), project.json("log")) == before

    done = project.json("gc")

    assert (done["dropped"], done["kept"]) == (3, 2)
    assert 200_000 < done["size"] == sum(path.stat().st_size for path in vault_files(project)) < 250 * 1024
    project.ckpt("restore", project.json("log")[2]["id"])
    assert (project / "build/out3").read_bytes() == random.Random(3).randbytes(100_000)


def test_making_room_during_a_save_keeps_the_git_state(project):
    for fill in "ab":
        project.write("build/old", random.Random(fill).randbytes(200_000))
        project.run("true")
    project.run("rm build/old")
    project.ckpt("gc")
    project.configure('[vault]\nmax_size = "600 KiB"\n')
    project.write("build/new", noise("n", 250_000))
    assert project.json("save")["not_stored"] == [] and not is_kept(project, random.Random("a").randbytes(200_000))
    assert_sound(project)


def test_an_old_save_stays_whole_and_admits_that_the_journal_has_a_hole(project):
    project.configure("[gc]\nauto = false\n")
    entry, saved = project.json("save", "old")["id"], project.snapshot()
    age(project, 10)
    pushed = [edit(project, word) for word in ("one", "two", "three", "four")][1]
    sql(project, "INSERT INTO effects VALUES (?, 'push', 'git push', 'it pushed', NULL)", pushed)
    age(project, 40)
    edit(project, "now")

    assert project.json("gc")["forgotten"] == 1

    assert len(logged(project)) == 2
    project.git("gc", "--quiet", "--prune=now")
    assert "gc has forgotten" in project.ckpt("restore", "old", "--keep-outside", status=1).stderr
    report = project.json("restore", entry, status=3)
    assert [effect["entry"] for effect in report["effects"]] == [pushed]
    assert project.snapshot() == saved


def test_a_time_among_dropped_checkpoints_is_not_taken_for_an_older_save(project):
    project.configure("[gc]\nauto = false\n")
    project.ckpt("save", "old")
    for word in ("one", "two", "three", "four"):
        age(project, 20)
        edit(project, word)
    project.ckpt("gc")
    assert "is gone" in project.ckpt("restore", "50.days.ago", status=1).stderr


def test_any_ref_of_ours_keeps_its_state(project):
    edit(project, "pinned")
    project.git("update-ref", "refs/ckpt/tasks/one", "refs/ckpt/auto")
    edit(project, "later")
    project.configure("[gc]\nmax_days = 0\n")
    project.ckpt("gc")
    project.ckpt("restore", "refs/ckpt/tasks/one")
    assert project.read(".env") == "private-pinned"


def test_a_dropped_save_frees_its_content(project):
    project.configure("[gc]\nmax_days = 0\n")
    shutil.rmtree(project / ".git/hooks")  # git's samples would count as well
    project.write("build/large", os.urandom(5_000_000))
    project.ckpt("save", "big")
    project.run("rm build/large")
    assert project.json("gc")["size"] > 5_000_000
    project.ckpt("drop", "big")
    assert project.json("gc")["size"] < 10_000


def test_listed_blobs_stay_as_long_as_their_entrys_checkpoint(project):
    with Workspace(discover(str(project.root))) as ws, ws.store.transaction():
        inner = ws.store.vault.put(b"ckpt-blobs 1\n%s\n" % ws.store.vault.put(b"said-long-ago").hex().encode())
        outer = ws.store.vault.put(b"ckpt-blobs 1\n%s\n%s\n" % (inner.hex().encode(), b"0" * 64))
        ws.store.vault.put(b"listed-by-nobody")
        transcript = Transcript(before=outer.hex(), request=ws.store.vault.put(b"said-directly").hex())
        recording.moment(ws, PromptEntry(command="hello", transcript=transcript), os.getpid())
    edit(project, "later")
    project.ckpt("gc")
    held = [in_store(project, text) for text in ("said-long-ago", "said-directly", "listed-by-nobody")]
    assert held == [True, True, False]
    project.configure("[gc]\nmax_days = 0\n")
    project.ckpt("gc")
    assert not in_store(project, "said-long-ago") and not in_store(project, "said-directly")


def test_a_removed_worktree_keeps_its_checkpoints_for_a_while_and_its_saves_for_good(project, tmp_path):
    project.configure("[gc]\nauto = false\n")
    for name in ("side", "other"):
        project.git("worktree", "add", "--quiet", str(tmp_path / name))
    side, other = Project(tmp_path / "side"), Project(tmp_path / "other")
    edit(side, "saved")
    side.ckpt("save", "kept")
    last = edit(side, "unsaved")
    edit(other, "elsewhere")
    age(project, 100)
    for name in ("side", "other"):
        project.git("worktree", "remove", "--force", str(tmp_path / name))

    assert project.json("gc")["worktrees"] == []
    assert project.ckpt("show", f"side/{last}:.env").stdout == "private-unsaved"
    age(project, 31)
    assert len(project.json("gc")["worktrees"]) == 2

    assert not in_store(project, "private-unsaved") and not in_git(project, "public-unsaved")
    assert [ref.rpartition("/")[2] for ref in project.git("for-each-ref", "refs/ckpt").splitlines()] == ["kept"]
    assert sql(project, "SELECT name FROM workspaces ORDER BY name") == [("project",), ("side",)]
    assert_sound(project)
    project.ckpt("restore", "side/kept", status=None)
    assert project.read(".env") == "private-saved"


def test_what_killed_processes_left_is_reclaimed(project):
    project.ckpt("save")
    [pack] = vault_files(project)
    pack.write_bytes(pack.read_bytes() + b"half-written")
    names = ["ckpt/vault/packs/0123.pack", "ckpt/vault/large/incoming", "ckpt/table.new", "objects/tmp_obj_ckpt0"]
    left = [project.write(f".git/{name}", "half-written") for name in [*names, "ckpt-index", "ckpt-index.lock"]]
    users_lock = project.write(".git/index.lock", "")
    project.ckpt("gc")
    assert not any(path.exists() for path in left) and not in_store(project, "half-written")
    assert users_lock.exists()


@pytest.mark.parametrize(("setting", "command"), [("true", "save"), ("true", "run"), ("false", "save")])
def test_gc_runs_by_itself_once_a_day(project, setting, command):
    project.configure(f"[gc]\nauto = {setting}\nmax_days = 0\n")
    edit(project, "one")
    edit(project, "two")
    assert in_store(project, "private-one")
    age(project, 1.1)
    project.ckpt(command, "true")
    assert is_kept(project, "private-one") == (setting == "false")


def test_an_automatic_gc_gives_way_to_a_hook_and_is_then_still_due(project):
    project.configure("[gc]\nmax_days = 0\n")
    edit(project, "one")
    edit(project, "two")
    age(project, 2)
    with Workspace(discover(str(project.root))) as ws, Workspace(discover(str(project.root))) as hook:
        with hook.store.locked():
            assert gc.run_if_due(ws, patience=0) is None
        assert schedule.is_due(ws.store, ws.journal, ws.config) and ws.store.vault.has(hash_of("private-one"))
        assert gc.run_if_due(ws) is None
        assert not schedule.is_due(ws.store, ws.journal, ws.config) and not ws.store.vault.has(hash_of("private-one"))


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the clock so many days ahead of the real one."""
    real = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: real() + days * DAY)


def test_a_clock_that_jumps_ahead_expires_nothing(project, set_clock):
    first = edit(project, "one")
    edit(project, "two")
    before = project.json("log")
    for days in (3650, 3650.5, 3651.2, 0, 3650):
        set_clock(days)
        edit(project, f"day{days}")
        assert sql(project, "SELECT count(*) FROM facts WHERE key = 'last_gc'") == [(1,)]
        assert project.json("log")[-len(before) :] == before
    set_clock(0)
    project.ckpt("restore", first)
    assert project.read(".env") == "private-one"


def test_history_expires_as_usual_once_the_clock_has_come_back(project, set_clock):
    edit(project, "one")
    set_clock(3650)
    edit(project, "future")
    edit(project, "further")
    set_clock(0)
    edit(project, "back")
    for day in range(1, 21):
        set_clock(day * 1.49)
        project.run("true")
    assert is_kept(project, "private-one") and is_kept(project, "private-future")
    set_clock(31)
    project.run("true")
    assert not is_kept(project, "private-one") and not is_kept(project, "private-future")


def test_a_long_absence_is_believed_after_some_days_of_use(project, set_clock):
    edit(project, "one")
    edit(project, "two")
    kept = []
    for days in (100, 101.1, 102.2, 103.3):
        set_clock(days)
        project.run("true")
        kept.append(is_kept(project, "private-one"))
    assert kept == [True, True, True, False]


def test_a_clock_that_falls_back_does_not_make_checkpoints_old(project, set_clock):
    edit(project, "one")
    set_clock(-3650)
    edit(project, "past")
    edit(project, "earlier")
    set_clock(0)
    assert project.json("gc")["dropped"] == 0


def test_a_safety_checkpoint_keeps_its_days_when_the_clock_jumps(project, set_clock):
    project.ckpt("save", "start")
    edit(project, "safety")
    project.ckpt("restore", "start")
    project.configure("[gc]\nmax_count = 1\n")
    set_clock(3650)
    edit(project, "later")
    assert is_kept(project, "private-safety")


def test_an_idle_daemon_runs_gc(project):
    project.configure("[gc]\nmax_count = 2\n[hooks]\ndeadline = 100\n[daemon]\nidle_seconds = 0.05\n")
    project.ckpt("enable")
    for number in range(12):
        Session(project).type(f"printf 'private-%s.' {number} > .env")
    with open(project / ".git/ckpt/daemon.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)  # until it has gone
    assert sql(project, "SELECT count(state) FROM checkpoints")[0][0] <= 4


def test_a_corrupt_manifest_stops_gc_until_fsck_has_looked(project):
    project.ckpt("save", "old")
    [(state,)] = sql(project, "SELECT state FROM checkpoints")
    edit(project, "new")
    corrupt(project, state)
    assert "git ckpt fsck" in project.ckpt("gc", status=1).stderr
    assert sql(project, "SELECT 1 FROM blobs WHERE hash = ?", hash_of("KEY=first-secret\n"))
    project.ckpt("fsck", status=1)
    project.ckpt("gc")


def test_checkpoints_that_only_the_daemon_has_taken_are_thinned_too(project):
    project.configure("[gc]\nmax_count = 2\nauto = false\n[hooks]\ndeadline = 100\n")
    project.ckpt("enable")
    for word in ("one", "two", "three", "four"):
        Session(project).type(f"printf 'private-%s' {word} > .env")
    assert project.json("gc")["kept"] == 2
    Session(project).type("printf 'private-%s' one > .env")  # the daemon must not think that it is still stored
    assert_sound(project)


@pytest.mark.parametrize("options", [["--ref-format=reftable"], ["--object-format=sha256"]], ids=["reftable", "sha256"])
def test_upkeep_in_other_formats_on_a_current_git(tmp_path, monkeypatch, options):
    current = CURRENT_GIT or pytest.skip("needs a current git in GIT_CKPT_TEST_GIT")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(current)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    project = Project.create(tmp_path / "project", *options).populate()
    project.write("token", "leaked")
    project.ckpt("save", "old")
    for word in ("one", "two", "three"):
        edit(project, word)
    project.configure("[gc]\nmax_count = 2\n")

    project.ckpt("gc")
    project.ckpt("purge", "token")
    (project / ".git/ckpt/journal.db").unlink()

    assert project.json("fsck")["checkpoints"] == 3
    assert [in_git(project, text) for text in ("public-one", "public-two", "leaked")] == [False, True, False]
    assert_sound(project)
    project.ckpt("restore", "old", status=3)
    assert project.read(".env") == "KEY=first-secret\n"
    project.ckpt("purge", "--all", "--force")
    assert project.git("for-each-ref", "refs/ckpt") == "" and not in_git(project, "public-two")
