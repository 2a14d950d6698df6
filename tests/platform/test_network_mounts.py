"""Stores and spares on sshfs. Two mounts of one directory share no cache and no lock, just as two machines do not."""

import errno
import fcntl
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from disks import SFTP_SERVER, with_disks
from hook_client import Session
from support import IS_LONG_RUN, Project

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import discover
from git_ckpt.store import lease
from git_ckpt.store.presence import Presence
from git_ckpt.workspace import Workspace

UNCACHED = ("dir_cache=no", "attr_timeout=0", "entry_timeout=0")


@pytest.fixture(autouse=True)
def programs(needs):
    needs("sshfs"), needs(SFTP_SERVER)


def mounted(disks, project, name, *options):
    """The project as another machine has it."""
    point = disks.over_sshfs(project.root.parent, project.root.parent / name, *options)
    return Project(point / project.root.name)


def is_in_wal_mode(directory):
    return (directory / "journal.db").read_bytes()[18] == 2 or (directory / "journal.db-shm").exists()


def commands(project):
    return [entry["command"] for entry in reversed(project.json("log")) if entry["command"]]


@with_disks
def test_hooks_undo_and_gc_work_on_a_mount(disks, project):
    far = mounted(disks, project, "far")
    before = far.snapshot()
    far.configure("[hooks]\ndeadline = 30\n")
    far.ckpt("enable")
    Session(far).type("rm -r src .env")
    assert far.json("daemon", "status")["scans_because"] == "this file system can change without notice"
    assert not is_in_wal_mode(project / ".git/ckpt")
    assert "rollback journal, one machine at a time: it is on fuse.sshfs" in far.ckpt("status").stdout
    far.ckpt("undo")
    assert far.snapshot() == before
    far.ckpt("gc")
    far.ckpt("fsck")
    far.ckpt("daemon", "stop")
    assert not (project / ".git/ckpt/lease").exists()


@with_disks
def test_a_store_leaves_wal_mode_while_its_host_has_it_open(disks, project):
    project.configure("[hooks]\ndeadline = 30\n")
    project.ckpt("enable")
    Session(project).type("echo 1 > a")
    assert (project / ".git/ckpt/journal.db-wal").stat().st_size
    far = mounted(disks, project, "far", *UNCACHED)
    far.run("echo 2 > b")
    Session(project).type("echo 3 > c")
    assert not is_in_wal_mode(project / ".git/ckpt")
    assert commands(far) == ["echo 1 > a", "sh -c 'echo 2 > b'", "echo 3 > c"]
    assert project.json("status")["sides"]["reason"].endswith("has had it mounted over fuse.sshfs")
    project.ckpt("fsck")

    project.ckpt("daemon", "stop")
    (project / ".git/ckpt/shared").unlink()
    project.ckpt("save")
    assert is_in_wal_mode(project / ".git/ckpt")


@with_disks
def test_a_newer_journal_is_not_converted(disks, project):
    project.ckpt("save")
    with closing(sqlite3.connect(project / ".git/ckpt/journal.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (project / ".git/ckpt/journal.db").read_bytes()
    assert "has format 99" in mounted(disks, project, "far").ckpt("save", status=1).stderr
    assert (project / ".git/ckpt/journal.db").read_bytes() == before


@with_disks
def test_a_local_project_is_recovered_from_a_home_that_has_moved_to_the_network(disks, project, home):
    project.ckpt("save")
    state = home / ".local/state"
    disks.over_sshfs(state.rename(home / "exported"), state)
    project.run("echo new > file")
    (copy,) = home.glob("exported/git-ckpt/spares/*/store")
    assert (is_in_wal_mode(project / ".git/ckpt"), is_in_wal_mode(copy)) == (True, False)
    (copy / "journal.db").unlink()  # so that all of it is copied again
    project.run("echo newer > file")
    assert not is_in_wal_mode(copy)
    assert project.json("status")["problems"] == []

    before = project.snapshot()
    project.sh("rm -r .git src")
    project.ckpt("recover")
    assert project.snapshot() == before
    assert is_in_wal_mode(project / ".git/ckpt")


WRITER = """
import os, sys
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace

with Workspace(discover(".")) as ws:
    for number in range(int(sys.argv[2])):
        with ws.store.transaction():
            count = ws.store.facts.get("count") or 0
            blob = ws.store.vault.put(f"{sys.argv[1]} {number}".encode() * 500)
            ws.store.facts.set("count", count + 1)
            ws.store.facts.set(f"blob {count}", blob.hex())
        ws.store.locks.write.lease.give_back()  # so that the machines change places as often as they can
        os.sched_yield()
"""


@with_disks
def test_three_machines_write_at_once_and_nothing_is_lost(disks, project):
    """Both mounts have sshfs's usual caches, and the third machine has the disk itself."""
    machines = [mounted(disks, project, "one"), mounted(disks, project, "two"), project]
    machines[0].ckpt("save")
    rounds = 50 if IS_LONG_RUN else 8
    python = Path(os.environ["PATH"].split(":")[0], "python")
    writers = [
        subprocess.Popen([python, "-c", WRITER, str(each.root), str(rounds)], cwd=each.root) for each in machines
    ]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    with Workspace(discover(project.root)) as ws:
        assert ws.store.facts.get("count") == 3 * rounds
        blobs = {ws.store.vault.read(bytes.fromhex(hash)) for hash in ws.store.facts.with_prefix("blob ").values()}
        assert len(blobs) == 3 * rounds
        assert ws.store.db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_lease_of_a_machine_that_has_gone_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.05)
    (tmp_path / "lease").write_text("another-machine 0123")
    with lease.of(str(tmp_path)).held():
        assert not (tmp_path / "lease").read_text().startswith("another-machine")
    lease.of(str(tmp_path)).give_back()
    assert not (tmp_path / "lease").exists()


def test_a_mount_without_locks_is_refused(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    with pytest.raises(CkptError, match="is on a file system that has no file locks"):
        lease.of(str(tmp_path)).acquire()


@pytest.mark.parametrize(
    ("is_shared", "content", "age", "is_alive"),
    [
        (True, "", 0, True),
        (True, "", 600, False),
        (True, "1", 600, True),
        (True, "1", 10**5, False),
        (False, "1", 0, False),
    ],
)
def test_an_owner_on_another_kernel(tmp_path, is_shared, content, age, is_alive):
    (tmp_path / "present").mkdir()
    (file := tmp_path / "present/0123-4-far").write_text(content)
    os.utime(file, (time.time() - age,) * 2)
    assert Presence(str(tmp_path), is_shared=is_shared).is_alive("1:1@0123-4-far") == is_alive


def test_a_machine_that_has_lost_its_lease_stops(tmp_path, monkeypatch):
    ours = lease.of(str(tmp_path))
    with ours.held():
        (tmp_path / "lease").write_text("another-machine 0123")
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)  # as after a long sleep
        with pytest.raises(CkptError, match="another machine took over the store"):
            ours.acquire()
    ours.give_back()
    assert (tmp_path / "lease").read_text() == "another-machine 0123"
