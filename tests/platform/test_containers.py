"""A host and containers that share one workspace, each with its own pids, paths, HOME and host name."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest
from containers import Container
from hook_client import Session

pytestmark = pytest.mark.in_forks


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
    one.end("sleep 1000")
    one.type("echo one > one")
    assert "git ckpt undo" in two.type("git ckpt undo", status=1)  # its own change, or the other terminal's?
    one.type("git ckpt undo")
    assert ((project / "one").exists(), (project / "two").exists()) == (False, True)


def test_a_killed_container_s_command_ends_and_can_be_undone(project, start):
    project.ckpt("enable")
    before, box = project.snapshot(), start()
    box.begin("./tidy")
    box.sh("rm -r src .env")
    assert running(project) == ["./tidy"]
    box.kill()
    assert running(project) == []
    project.ckpt("undo", "--unsure")
    assert project.snapshot() == before
    project.ckpt("gc")
    assert not [name for name in os.listdir(project / ".git/ckpt/present") if name.endswith("-box")]


def test_a_container_without_a_daemon_keeps_its_entry(project, start):
    project.ckpt("enable")
    box = start(env={"GIT_CKPT_DAEMON": "0"})
    box.begin("sleep 1000")
    project.ckpt("save")
    assert running(project) == ["sleep 1000"]
    box.end("sleep 1000")
    assert running(project) == []
