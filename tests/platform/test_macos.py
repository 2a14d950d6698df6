"""The logic above the C wrappers of macOS's calls. Stand-ins play the wrappers, which only a Mac can run."""

import errno
import os
import struct
import subprocess
import sys
from glob import glob
from pathlib import Path
from types import SimpleNamespace

import pytest
from forked import ForkedProject

from git_ckpt.ipc import control
from git_ckpt.platform import files, inotify, libproc, mounts, native, observation, ownership, processes
from git_ckpt.platform.native import ffi

pytestmark = pytest.mark.xfail(sys.platform != "linux", run=False, reason="the other tests run the real calls there")


@pytest.fixture
def macos(monkeypatch):
    """`macos(name=function)` makes this look like macOS, with stand-ins for `ckpt_darwin_NAME`."""

    def pretend(**calls):
        monkeypatch.setattr(files, "IS_MACOS", True)
        monkeypatch.setattr(processes, "_system", libproc)
        monkeypatch.setattr(native, "lib", SimpleNamespace(**{f"ckpt_darwin_{name}": calls[name] for name in calls}))
        for module in (native, libproc):  # a stand-in returns what its wrapper would put in a buffer
            monkeypatch.setattr(module, "output", lambda function, *arguments: function(*arguments))

    return pretend


def process_table(*rows):
    """Each row has a pid, its parent's, its start in seconds, and its arguments."""
    by_pid = {pid: rest for pid, *rest in rows}

    def process(pid, out):
        if pid not in by_pid:
            return errno.ESRCH
        out.parent, start, words = by_pid[pid]
        out.start, out.name = start * 10**6, os.path.basename(words[0]).encode()
        return 0

    def arguments(pid):
        words = [word.encode() for word in by_pid[pid][2]]
        return struct.pack("i", len(words)) + b"/the/program\0\0\0\0" + b"\0".join([*words, b"SECRET=1", b""])

    return {"process": process, "arguments": arguments, "pids": lambda: struct.pack(f"{len(rows) + 1}i", *by_pid, 0)}


def test_the_agent_and_what_a_command_left_running_are_found(macos):
    table = process_table(
        (1, 0, 1, ["launchd"]),
        (10, 1, 100, ["/bin/zsh", "-l"]),
        (11, 10, 200, ["claude", "", "two words"]),
        (12, 11, 300, ["/bin/sh", "-c", "the hook"]),
        (13, 1, 201, ["server", "here"]),
        (14, 1, 201, ["server", "elsewhere"]),
    )
    macos(**table, directory=lambda pid: b"/project/src\0" if pid == 13 else b"/other\0")
    assert processes.arguments(processes.agent_process(12)) == ["claude", "", "two words"]
    assert processes.is_alive(processes.owner_of(11))
    assert not processes.is_alive(processes.owner_of(11).replace("200", "199"))
    assert not processes.is_alive(processes.owner_of(15))
    left = processes.left_running(processes.owner_of(10), 199.5, 250, "/project")
    assert dict(left) == {11: "claude  two words", 13: "server here"}
    assert list(processes.lineage(12))[-1] == processes.owner_of(1)


def test_open_files_are_found_with_their_process(macos):
    def open_files(pid, only_writable):
        return b"/project/app.db\0" + (b"" if only_writable else b"/project2/x\0/project/read\0") if pid == 10 else b""

    macos(**process_table((10, 1, 1, ["sqlite3"]), (11, 1, 1, ["other"])), open_files=open_files)
    assert list(processes.open_files(b"/project")) == [(b"app.db", 10), (b"read", 10)]
    assert processes.files_open_for_writing() == {b"/project/app.db"}
    assert (processes.name_of(10), processes.name_of(12)) == ("sqlite3", "a process")


def test_a_network_share_is_not_watched(macos):
    macos(mounts=lambda: b"/\0apfs\0/Volumes/my share\0smbfs\0/Volumes/old\0afpfs\0")
    assert mounts.points() == {b"/", b"/Volumes/my share", b"/Volumes/old"}
    places = ("/Users/me/project", "/Volumes/my share/project", "/Volumes/old/project")
    assert list(map(inotify.is_local, places)) == [True, False, False]


def test_the_drives_cache_is_emptied_once_for_many_files(macos, tmp_path):
    flushed = []
    macos(flush=lambda fd, only_barrier: flushed.append((os.fstat(fd).st_ino, only_barrier)) or 0)
    files.replace(str(tmp_path / "a"), b"content")
    assert flushed == [((tmp_path / "a").stat().st_ino, True), (tmp_path.stat().st_ino, False)]
    flushed.clear()
    before = processes.own_descriptors()
    files.sync_all([str(tmp_path / "gone"), str(tmp_path / "a"), str(tmp_path)])
    assert [only_barrier for _, only_barrier in flushed] == [False]
    assert processes.own_descriptors() == before


def test_only_a_file_system_without_full_flushes_gets_a_plain_one(macos, tmp_path, monkeypatch):
    plain, answers = [], [errno.EIO, errno.ENOTSUP]
    macos(flush=lambda *_: answers.pop())
    monkeypatch.setattr(os, "fsync", plain.append)
    files.sync(str(tmp_path))
    with pytest.raises(OSError, match="Input/output error"):
        files.sync(str(tmp_path))
    assert len(plain) == 1


@pytest.mark.parametrize("can_clone", [True, False])
def test_a_copy_is_a_clone_where_it_can_be(macos, tmp_path, can_clone):
    def clone(source, target):
        Path(os.fsdecode(target)).write_text("cloned") if can_clone else None
        return 0 if can_clone else errno.EXDEV

    macos(clone=clone)
    (tmp_path / "source").write_text("copied")
    with open(tmp_path / "source") as source:
        os.close(files.copy_of(source.fileno(), str(tmp_path / "target")))
    assert (tmp_path / "target").read_text() == ("cloned" if can_clone else "copied")


def test_a_new_file_gets_the_attributes_of_the_one_that_it_replaces(macos, tmp_path):
    copied = []
    macos(copy_attributes=lambda *fds: copied.append([os.readlink(f"/proc/self/fd/{fd}") for fd in fds]) or 0)
    (tmp_path / "old").touch()
    directory = os.open(tmp_path, os.O_RDONLY)
    with open(tmp_path / "new", "w") as new:
        ownership.give(new.fileno(), ownership.read(directory, b"old"))
    os.close(directory)
    assert copied == [[str(tmp_path / "old"), str(tmp_path / "new")]]


def test_every_wrapper_says_that_this_is_not_macos():
    wrappers = [getattr(native.lib, name) for name in dir(native.lib) if name.startswith("ckpt_darwin_")]
    assert wrappers
    for wrapper in wrappers:
        arguments = [ffi.NULL if kind.kind == "pointer" else 0 for kind in ffi.typeof(wrapper).args]
        assert wrapper(*arguments) == errno.ENOSYS


def test_the_observer_and_confining_say_that_they_need_linux(project, monkeypatch):
    monkeypatch.setattr(observation, "PROGRAM", "/nonexistent")  # setup.py does not build it there
    project = ForkedProject(project.root)
    assert "the observer is built only for Linux" in project.ckpt("run", "--observe", "--", "touch", "ran").stderr
    as_macos = [lambda: setattr(sys, "platform", "darwin")]
    refused = project.ckpt("run", "--confine", "--", "touch", "confined", status=None, prepare=as_macos)
    assert refused.returncode and "it was not run: that needs Linux" in refused.stderr
    assert ((project / "ran").exists(), (project / "confined").exists()) == (True, False)


def test_a_socket_file_is_reached_however_long_its_path_is(tmp_path):
    """The client is built with the branches that macOS gets."""
    top = Path(__file__).parents[2]
    client = tmp_path / "client"
    sources = glob(f"{top}/native/client/*.c")
    others = [source for source in sources if not source.endswith("/socket.c")]
    subprocess.run(["cc", "-U__linux__", "-c", top / "native/client/socket.c", "-o", tmp_path / "socket.o"], check=True)
    subprocess.run(["cc", *others, tmp_path / "socket.o", "-o", client], check=True)
    project = ForkedProject.create(tmp_path / ("long" * 40) / "project").populate()
    project.ckpt("enable")
    project.write(".git/ckpt/hook-settings", "deadline=60000\n")
    assert project.call(client, sys.executable, "begin", "--session", str(os.getpid()), stdin="make").stderr == ""

    own_dir = project / ".git/ckpt"
    assert (own_dir / "socket").is_socket()
    assert control.ask(str(own_dir), "status")["pid"]
