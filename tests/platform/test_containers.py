"""A host and containers that share one workspace, each with its own pids, paths, HOME and host name."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import pytest
from containers import Container
from hook_client import Session
from support import Project

from git_ckpt.spare import directory as spares


@pytest.fixture
def start(project, needs):
    """Starts a container, which is killed when the test ends."""
    with ExitStack() as cleanup:

        def start(name="box", *options, **more):
            container = Container(needs("bwrap"), project, name, *options, **more)
            cleanup.callback(container.kill)
            return container

        yield start


@pytest.fixture
def host(project):
    """A shell on the host, in an enabled project."""
    project.ckpt("enable")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as shell:
        yield Session(project, shell.pid)


def running(project):
    return [entry["command"] for entry in project.json("status")["running"]]


def history(project):
    """Oldest first: each entry's command and paths."""
    return [(entry["command"], entry["paths"]) for entry in reversed(project.json("log"))]


def test_both_sides_record_at_once_each_with_its_own_daemon(project, host, start):
    box = start("box", "--unshare-user", "--uid", "4321")
    host.type("echo 1 > a")
    daemon = project.json("daemon", "status")["pid"]
    box.type("echo 2 > b")
    its_daemon = json.loads(box.sh("git ckpt daemon status --json"))
    assert its_daemon["watches"]

    host.begin("sleep 1000")
    box.type("echo 3 > c")
    box.begin("tail -f log")
    assert running(project) == ["sleep 1000", "tail -f log"]
    assert "also recording on box" in project.ckpt("status").stdout
    host.end("sleep 1000")
    host.type("echo 4 > a")
    assert running(project) == ["tail -f log"]
    box.end("tail -f log")

    assert [each for each in history(project) if each[1]] == [
        ("echo 1 > a", ["a"]),
        ("echo 2 > b", ["b"]),
        ("echo 3 > c", ["c"]),
        ("echo 4 > a", ["a"]),
    ]
    assert not any(entry["missed"] for entry in project.json("log"))
    assert project.json("daemon", "status")["pid"] == daemon
    assert json.loads(box.sh("git ckpt daemon status --json"))["pid"] == its_daemon["pid"]
    project.ckpt("fsck")


def test_shells_with_the_same_pid_are_two_terminals(project, start):
    project.ckpt("enable")
    one, two = start("one"), start("two")
    assert one.pid == two.pid
    one.begin("sleep 1000")
    two.type("echo two > two")
    assert running(project) == ["sleep 1000"]


@pytest.mark.long
def test_undo_knows_which_container_s_terminal_it_is_in(project, start):
    project.ckpt("enable")
    one, two = start("one"), start("two")
    two.type("echo two > two")
    one.type("echo one > one")
    assert "git ckpt undo" in two.type("git ckpt undo", status=1)  # its own change, or the other terminal's?
    one.type("git ckpt undo")
    assert ((project / "one").exists(), (project / "two").exists()) == (False, True)


def test_a_killed_container_s_command_ends_and_can_be_undone(project, start):
    project.ckpt("enable")
    before, box = project.snapshot(), start()
    box.begin("./tidy")
    box.sh("rm -r src .env; git ckpt save")  # a command that leaves must not speak for the daemon, which stays
    assert running(project) == ["./tidy"]
    box.kill()
    assert running(project) == []
    project.ckpt("undo", "--unsure")
    assert project.snapshot() == before
    (trace,) = project.root.glob(".git/ckpt/present/*-box")
    os.utime(trace, (0, 0))
    project.ckpt("gc")
    assert not trace.exists()


@pytest.mark.long
def test_a_container_without_a_daemon_keeps_its_entry(project, start):
    project.ckpt("enable")
    box = start(env={"GIT_CKPT_DAEMON": "0"})
    box.begin("sleep 1000")
    project.ckpt("save")
    assert running(project) == ["sleep 1000"]
    box.end("sleep 1000")
    assert running(project) == []


def test_an_outside_file_is_put_back_only_on_its_own_side(project, start, home):
    """The container has a directory of its own at a path that the host has too."""
    (notes := home / "notes").mkdir()
    box = start("box", "--tmpfs", notes, env={"HOME": str(home)})
    box.sh(f"echo theirs > {notes}/todo; git ckpt run -- rm {notes}/todo")
    assert "it is a file on box, where 'git ckpt undo 1' puts it back" in project.ckpt("undo", status=3).stdout
    assert os.listdir(notes) == []
    box.sh("git ckpt undo 1")
    assert box.sh(f"cat {notes}/todo") == "theirs"


def test_a_database_that_the_host_has_open_is_not_replaced(project, start):
    with closing(sqlite3.connect(project / "app.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        box = start()
        box.sh("git ckpt save empty")
        db.execute("INSERT INTO t VALUES (1)")
        assert "another process has this SQLite database open" in box.sh("git ckpt restore empty", status=3)
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)]


@pytest.mark.long
def test_worktrees_and_spares_that_a_container_cannot_see_are_not_gone(project, start, tmp_path, home, monkeypatch):
    """It shares the home, but has neither the linked worktree nor another of the host's projects."""
    other = Project.create(tmp_path / "hidden/other").populate()
    other.ckpt("save")
    project.git("worktree", "add", "-q", "../hidden/job")
    job = Project(tmp_path / "hidden/job")
    job.run("rm README.md")
    box = start("box", "--tmpfs", tmp_path / "hidden", env={"HOME": str(home)})
    assert "(on " in box.sh("git ckpt save; git ckpt gc; git ckpt recover --list")
    box.begin(f"ls {other.root}/")  # which would warn of a repository that is gone
    assert not list(home.glob(".local/state/git-ckpt/spares/*/gone"))
    job.ckpt("undo")
    assert job.read("README.md") == "# project\n"

    box.sh("git ckpt save")
    in_a_month = time.time() + 30 * 86_400
    monkeypatch.setattr(time, "time", lambda: in_a_month)
    spares.expire()
    assert sorted(record.host == "box" for _, record in spares.readable()) == [False, True]


def test_each_side_keeps_the_other_s_hook_lines(project):
    """The first installation is made to look like a container's, which this host does not have."""
    project.ckpt("install", "claude")
    ours = project.read(".claude/settings.local.json")
    receipt = json.loads(project.read(".git/ckpt/installed/claude.json"))
    ((client, _),) = receipt["clients"].values()
    theirs = "/opt/elsewhere/git-ckpt-hook"
    project.write(".claude/settings.local.json", ours.replace(client, theirs))
    clients = {"box": [theirs, *next(iter(receipt["clients"].values()))[1:]]}
    project.write(".git/ckpt/installed/claude.json", json.dumps(receipt | {"clients": clients}))

    project.ckpt("install", "claude")
    both = project.read(".claude/settings.local.json")
    assert both.count(client) == both.count(theirs) == ours.count(client)
    assert "also used on box" in project.ckpt("install", "claude", "--observe", status=1).stderr
    project.ckpt("uninstall", "claude")
    assert not (project / ".claude").exists()


@pytest.mark.xfail(os.geteuid() != 0, reason="only root can make another user's files", run=False)
@pytest.mark.long
def test_root_records_in_a_user_s_project_once_it_has_enabled_that(project, start):
    project.ckpt("enable")
    project.sh("chown -R 12345:12345 .")
    box = start()
    box.sh("git config --global safe.directory '*'")
    box.begin("ignored")
    assert not (project / ".git/ckpt/socket").exists()
    assert "this user's hooks do nothing" in box.sh("git ckpt status")

    box.sh("git ckpt enable")
    box.type("rm -r src")
    box.sh("git ckpt undo; git ckpt daemon stop")
    assert project.read("src/util.py") == "def util(): ...\n"
    assert project.sh("find . -user 0") == ""


@pytest.mark.long
def test_a_volume_inside_the_workspace_is_a_problem_until_it_is_skipped(project, host, start):
    host.type("true")
    box = start("box", "--tmpfs", project.root.parent / "box/workspace/node_modules")
    box.begin("true")
    assert "'node_modules' is a mount on box" in box.sh("git ckpt status")
    project.configure('[scope]\nskip = ["/node_modules"]\n')
    assert "is a mount" not in box.sh("git ckpt status")
