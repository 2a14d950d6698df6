"""The hook client and the daemon's life."""

import fcntl
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from hook_client import Session
from support import Project, watch_for_exit

from git_ckpt.git.repository import discover
from git_ckpt.ipc import control, messages
from git_ckpt.platform.installation import PACKAGE, client_words
from git_ckpt.store import database


@pytest.fixture
def session(project):
    project.ckpt("enable")
    return Session(project)


def commands(project):
    return [(each["command"], each["paths"]) for each in reversed(project.json("log")) if each["kind"] == "command"]


def daemon_of(project):
    """A descriptor that becomes readable when the daemon ends."""
    return watch_for_exit(project.json("daemon", "status")["pid"])


def has_ended(daemon):
    return bool(select.select([daemon], [], [], 30)[0])


def kill(project):
    pid = project.json("daemon", "status")["pid"]
    daemon = watch_for_exit(pid)
    os.kill(pid, signal.SIGKILL)
    assert has_ended(daemon)


@pytest.mark.parametrize("env", [{}, {"GIT_CKPT_DAEMON": "0"}], ids=["daemon", "no daemon"])
def test_a_typed_command_is_journaled_and_undone(project, env):
    project.ckpt("enable")
    before, session = project.snapshot(), Session(project, env=env)
    session.begin("rm -rf . ; false", cwd="src")
    project.call("rm", "-rf", "src", ".env", "node_modules")
    session.end("rm -rf . ; false", status=1, began_in="src")

    (entry,) = project.json("log")
    assert (entry["source"], entry["directory"], entry["exit"], entry["missed"]) == ("shell", "src", 1, False)
    assert entry["paths"] == [".env", "node_modules/pad/index.js", "src/app.py", "src/util.py"]
    assert entry["began"] < entry["ended"]
    assert project.json("daemon", "status")["running"] == (not env)
    assert project.json("undo")["verdict"] == "exact"
    assert project.snapshot() == before


def test_it_watches_and_leaves_no_trace_of_that(project, session):
    before = project.snapshot(), project.git("status", "--porcelain", "--ignored")
    session.type("true")
    status = project.json("daemon", "status")
    assert (status["watches"], status["scans_because"]) == (4, None)
    assert (project.snapshot(), project.git("status", "--porcelain", "--ignored")) == before
    assert list((project / ".git").rglob("marker-*")) == []


def test_hooks_start_no_python_until_enabled_nor_once_disabled(project, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    python.chmod(0o755)

    def starts_python():
        project.call(client_words()[0], python, "begin", "--session", "1", stdin="ls src")
        return (tmp_path / "started").exists()

    assert not starts_python()
    assert not (project / ".git/ckpt").exists()
    project.ckpt("enable")
    project.ckpt("disable")
    assert not starts_python()
    project.ckpt("enable")
    assert starts_python()


def test_enabling_all_repositories_respects_one_that_opted_out(project, tmp_path):
    other = Project.create(tmp_path / "other").populate()
    other.ckpt("disable")
    project.ckpt("enable", "--all", cwd="..")
    project.configure("[hooks]\ndeadline = 60\n")
    project.write(".git/ckpt/hook-settings", "deadline=60000\n")
    for each in (project, other):
        Session(each).type("touch new")
    assert (commands(project), commands(other)) == ([("touch new", ["new"])], [])

    project.ckpt("disable", "--all")
    Session(project).type("touch newer")
    assert commands(project) == [("touch new", ["new"])]


def test_a_home_directory_is_enabled_only_on_purpose(home):
    dotfiles = Project(home)
    dotfiles.git("init", "--quiet")
    assert "your home directory" in dotfiles.ckpt("enable", status=1).stderr
    dotfiles.ckpt("enable", "--all")
    Session(dotfiles).type("touch new")
    assert commands(dotfiles) == []
    dotfiles.ckpt("enable", "--force")
    Session(dotfiles).type("touch newer")
    assert commands(dotfiles) == [("touch newer", ["newer"])]


def test_what_was_acknowledged_survives_a_kill(project, session):
    session.type("true")
    project.write("src/app.py", "only ever here\n")
    project.write(".env", "KEY=only-ever-here\n")
    before = project.snapshot()
    session.begin("rm src/app.py .env")
    kill(project)
    project.call("rm", "src/app.py", ".env")
    session.end("rm src/app.py .env")

    assert project.json("undo")["verdict"] == "exact"
    assert project.snapshot() == before


def test_staged_content_outlives_a_reset_and_a_prune_in_one_line(project, session):
    project.write("staged.txt", "staged, then edited\n")
    session.type("git add staged.txt; echo edited > staged.txt")
    session.type("git reset -q --hard; git gc -q --prune=now")
    project.ckpt("undo")
    assert project.git("show", ":staged.txt") == "staged, then edited"
    assert project.read("staged.txt") == "edited\n"


def test_stopping_publishes_what_the_daemon_held(project, session):
    session.type("echo new > new")
    pid = project.json("daemon", "status")["pid"]
    assert project.json("daemon", "stop") == {"running": False, "pid": None, "stopped": pid}
    assert project.git("show", "refs/ckpt/auto:new") == "new"
    assert project.json("daemon", "status")["running"] is False


def test_it_exits_when_idle(project, session):
    session.type("true")
    daemon = daemon_of(project)
    project.configure("[daemon]\nidle_seconds = 0.05\n")
    session.type("echo new > new")
    assert has_ended(daemon)
    assert project.git("show", "refs/ckpt/auto:new") == "new"


@pytest.mark.parametrize("fate", ["rm -rf project", "rm -rf project/.git", "mv project elsewhere"])
def test_it_exits_when_orphaned(project, session, tmp_path, fate):
    session.type("true")
    daemon = daemon_of(project)
    subprocess.run(fate, shell=True, cwd=tmp_path, check=True)
    assert has_ended(daemon)


def test_another_installation_replaces_it(project, session, tmp_path):
    session.type("true")
    old = daemon_of(project)
    upgraded = shutil.copy(client_words()[0], tmp_path / "git-ckpt-hook")
    project.call(upgraded, sys.executable, "begin", "--session", session.pid, stdin="make")
    assert has_ended(old)
    assert project.json("daemon", "status")["running"]
    assert [(each["command"], each["missed"]) for each in project.json("log")] == [("make", False), ("true", False)]


def start_as_another_installation(project, session, tmp_path):
    other = shutil.copy(client_words()[0], tmp_path / "git-ckpt-hook")
    project.call(other, sys.executable, "begin", "--session", session.pid, stdin="make")
    return daemon_of(project)


def test_a_command_stops_another_installations_daemon_and_leaves_its_own(project, session, tmp_path):
    theirs = start_as_another_installation(project, session, tmp_path)
    assert commands(project) == [("make", [])]
    assert has_ended(theirs)
    session.type("true")
    commands(project)
    assert project.json("daemon", "status")["running"]


def test_other_worktrees_daemons_are_stopped_only_for_an_upgrade_of_the_journal(
    project, session, tmp_path, monkeypatch
):
    project.git("worktree", "add", "--quiet", "../linked")
    linked = discover(str(tmp_path / "linked"))
    theirs = start_as_another_installation(project, session, tmp_path)
    control.settle(linked)
    assert project.json("daemon", "status")["running"]
    monkeypatch.setattr(database, "FORMAT", database.FORMAT + 1)
    control.settle(linked)
    assert has_ended(theirs)


def test_it_exits_when_its_installation_is_replaced(project, session, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "site/git_ckpt", ignore=shutil.ignore_patterns("cli"))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ncd {tmp_path}/site && exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    project.call(package / "git-ckpt-hook", python, "begin", "--session", session.pid, stdin="touch new")
    daemon = daemon_of(project)
    os.utime(package / "git-ckpt-hook", (0, 0))
    project.write("new", "")
    assert has_ended(daemon)
    assert [command for command, _ in commands(project)] == ["touch new"]
    assert project.json("fsck")["ok"]


def test_it_answers_no_other_user(project, session, monkeypatch):
    from git_ckpt.daemon import server

    assert (project / ".git/ckpt").stat().st_mode & 0o777 == 0o700

    class Service:
        def answer(self, fields, send_early):
            return {"heard": fields["verb"]}

    def answer_from_user(uid):
        ours, theirs = socket.socketpair()
        with ours, monkeypatch.context() as patch:
            patch.setattr(server.sockets, "peer_uid", lambda _: uid)
            ours.sendall(messages.encode({"verb": "status"}))
            return server.serve_connection(Service(), theirs)

    assert answer_from_user(os.geteuid()) == "status"
    assert answer_from_user(os.geteuid() + 1) == ""


def test_a_stalled_journal_costs_the_deadline_and_the_miss_is_admitted(project, session):
    project.ckpt("save", "start")
    session.type("true")
    before = project.snapshot()
    project.write(".git/ckpt/hook-settings", "deadline=50\n")
    with open(project / ".git/ckpt/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert session.begin("rm -rf src").stderr == "warning: git ckpt took no checkpoint: the deadline passed\n"
        project.call("rm", "-rf", "src")
        assert session.end("rm -rf src").stderr == ""

    assert project.json("restore", "start", "--dry-run")["coverage"] == "some"
    report = project.json("undo", status=3)
    assert [gap["kind"] for gap in report["gaps"]] == ["missed"]
    assert project.snapshot() == before


def test_a_damaged_store_gives_one_warning(project, session):
    project.ckpt("save", "start")
    journal = project / ".git/ckpt/journal.db"
    whole = journal.read_bytes()
    journal.write_bytes(b"not a database" * 100)
    assert "the journal is damaged" in session.begin("touch a").stderr
    session.end("touch a")
    assert session.begin("touch b").stderr == ""
    session.settle()

    journal.write_bytes(whole)
    session.type("touch c")
    assert project.json("restore", "start", "--dry-run")["coverage"] == "some"


@pytest.mark.linux("prlimit")
def test_a_store_that_cannot_grow_gives_one_warning(project, session):
    project.ckpt("save", "start")
    session.type("true")
    pid = project.json("daemon", "status")["pid"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    project.write("new", "does not fit\n")
    assert session.begin("ls").stderr.startswith("warning: git ckpt took no checkpoint: ")
    assert session.begin("ls").stderr == ""

    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    session.type("rm new")
    assert project.json("restore", "start", "--dry-run")["coverage"] == "some"
    project.ckpt("undo")
    assert project.read("new") == "does not fit\n"


def test_a_daemon_that_cannot_start_gives_one_warning(project, session):
    project.ckpt("save", "start")
    words = [client_words()[0], "/nonexistent/python", "begin", "--session", session.pid]
    assert project.call(*words).stderr == "warning: git ckpt took no checkpoint: the daemon did not answer\n"
    assert project.call(*words).stderr == ""
    assert project.json("restore", "start", "--dry-run")["coverage"] == "some"


def test_coverage_is_full_only_while_hooks_were_on_throughout(project):
    project.ckpt("save", "early")
    project.ckpt("enable")
    project.ckpt("save", "late")
    assert project.json("restore", "late", "--dry-run")["coverage"] == "none"
    Session(project).type("touch new")
    assert [project.json("restore", name, "--dry-run")["coverage"] for name in ("early", "late")] == ["some", "full"]


def test_a_hook_ignores_an_exported_git_dir_and_the_projects_pythonpath(project, session, tmp_path):
    other = Project.create(tmp_path / "other").populate()
    project.write("json.py", "raise SystemExit('shadowed')\n")
    env = {"GIT_DIR": str(other / ".git"), "GIT_WORK_TREE": str(other.root), "PYTHONPATH": str(project.root)}
    Session(project, env=env).type("touch new")
    assert commands(project) == [("touch new", ["new"])]
    assert other.git("for-each-ref", "refs/ckpt") == ""


def test_each_worktree_has_its_own_daemon_and_journal(project, session):
    project.git("worktree", "add", "--quiet", "inner")
    inner = Project(project / "inner")
    inner.ckpt("enable")
    Session(inner).type("touch theirs")
    session.type("touch ours")
    assert (commands(project), commands(inner)) == ([("touch ours", ["ours"])], [("touch theirs", ["theirs"])])
    assert project.json("daemon", "status")["pid"] != inner.json("daemon", "status")["pid"]


# In place of Python. It answers one request, and says how many milliseconds the hook allowed it.
STAND_IN = """
import socket
from git_ckpt.ipc import messages
connection = socket.socket(fileno=3).accept()[0]
request = messages.read(connection.recv)
print(int(request["deadline"]) - int(request["started"]), flush=True)
"""


@pytest.mark.parametrize("is_crowded", [False, True])
def test_the_wait_for_a_turn_to_start_is_limited_and_not_counted(is_crowded, project, session, tmp_path):
    os.mkfifo(said := tmp_path / "said")
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nexec {sys.executable} -c '{STAND_IN}' > {said}\n")
    python.chmod(0o755)
    project.write(".git/ckpt/hook-settings", "deadline=50\n")
    with open(project / ".git/ckpt/starting-lock", "w") as queue:
        if is_crowded:
            fcntl.lockf(queue, fcntl.LOCK_EX)  # every turn, and for good
        project.call(client_words()[0], python, "begin", "--session", "1", stdin="true")
    assert (int(said.read_text()) >= 6 * 50) == is_crowded
