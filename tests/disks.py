"""Real file systems, in image files below a test's own directory. They are mounted in a private namespace."""

import ctypes
import functools
import inspect
import os
import select
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from forked import in_fork
from support import stop_daemons

_CLONE_NEWNS = 0x20000
_MKFS = {
    "ext4": ["mkfs.ext4", "-q"],
    "coarse ext4": ["mkfs.ext4", "-q", "-I", "128"],  # inodes of this size have whole seconds
    "xfs": ["mkfs.xfs", "-q"],
    "exfat": ["mkfs.exfat"],
}
_MOUNT = {
    # Nothing reaches this disk unasked while a test lasts, and a rename does not make up for a missing fsync.
    "ext4": ["-o", "loop,commit=600,data=writeback,noauto_da_alloc"],
    "coarse ext4": ["-o", "loop"],
    "xfs": ["-o", "loop,nouuid"],
    "exfat": ["-t", "exfat-fuse", "-o", "loop"],
}
SFTP_SERVER = "/usr/lib/openssh/sftp-server"
_PROGRAMS = ("mkfs.ext4", "mkfs.xfs", "mkfs.exfat", "mount.exfat-fuse", "setfacl")


def _run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}: {done.stderr}"


class Disks:
    def __init__(self, directory, cleanup):
        self._directory = directory
        self._cleanup = cleanup
        self._images = {}  # each mount point's image and kind

    def mount(self, point, *options):
        _run("mount", *options, point)
        self._cleanup.callback(subprocess.run, ["umount", "--lazy", point], capture_output=True)

    def unmount(self, point):
        _run("umount", point)

    def new(self, kind, point=None):
        """Mounts an empty file system, and returns where."""
        image = self._next_image()
        with image.open("wb") as file:
            file.truncate(300 << 20 if kind == "xfs" else 32 << 20)
        _run(*_MKFS[kind], image)
        return self._mount_image(image, kind, point)

    def over_sshfs(self, directory, point, *options):
        """Mounts a directory as another machine would: with caches and locks of its own. No network is involved."""
        point.mkdir(exist_ok=True)
        client, server = socket.socketpair()
        with client, server, open("/proc/self/mountinfo") as table:
            words = ["sshfs", "-f", "-o", ",".join(["passive", *options]), f":{directory}", point]
            for command, end in (([SFTP_SERVER], server), (words, client)):
                process = subprocess.Popen(command, stdin=end, stdout=end, stderr=subprocess.DEVNULL, cwd="/")
                self._cleanup.callback(process.wait)
                self._cleanup.callback(process.kill)
            while f" {point} " not in table.read():
                assert select.select([], [], [table], 60)[2], "sshfs mounted nothing"
                table.seek(0)
        return point

    def served_by(self, program):
        """Mounts a FUSE file system that keeps its files in a directory, and returns where."""
        backing, point = self._directory / "backing", self._directory / "served"
        backing.mkdir()
        point.mkdir()
        _run(program, backing, point)
        self._cleanup.callback(subprocess.run, ["umount", "--lazy", point], capture_output=True)
        return point

    def after_power_cut(self, point):
        """Mounts a copy of what has reached a disk so far. Whatever was not synced is only in memory, and is lost."""
        (image, kind), copy = self._images[point], self._next_image()
        _run("cp", "--sparse=always", image, copy)
        return self._mount_image(copy, kind, None)

    def _next_image(self):
        return self._directory / f"disk{len(self._images)}.img"

    def _mount_image(self, image, kind, point):
        point = point or image.with_suffix("")
        point.mkdir(exist_ok=True)
        self.mount(point, *_MOUNT[kind], image)
        self._images[point] = image, kind
        self._cleanup.callback(image.unlink)
        return point


def with_disks(body):
    """Makes a test of a function whose first argument is `Disks`. It runs in a fork with its own mounts."""

    @functools.wraps(body)
    def test(tmp_path, **fixtures):
        if sys.platform != "linux" or os.geteuid() != 0:
            pytest.xfail("only root on Linux can mount file systems")
        if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
            pytest.skip(f"needs {missing[0]}")

        def run():
            libc = ctypes.CDLL(None, use_errno=True)
            assert libc.unshare(_CLONE_NEWNS) == 0, f"no mount namespace: {os.strerror(ctypes.get_errno())}"
            _run("mount", "--make-rprivate", "/")
            with ExitStack() as cleanup:
                try:
                    body(Disks(tmp_path, cleanup), **fixtures)
                finally:
                    stop_daemons(tmp_path)

        if (done := in_fork(run, tmp_path)).returncode:
            pytest.fail(done.stderr, pytrace=False)

    _, *fixtures = inspect.signature(body).parameters.values()
    tmp_path = inspect.Parameter("tmp_path", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([tmp_path, *fixtures])
    return test
