"""Which processes a command left running."""

import os
import signal
import time

import pexpect
import pytest

from git_ckpt.platform import processes


@pytest.fixture
def shell(tmp_path):
    """A shell on a terminal of its own. `shell.start(line)` runs a line that prints a pid, and returns that."""
    (tmp_path / "root").mkdir()
    child, started = pexpect.spawn("bash", ["--norc"], cwd=tmp_path / "root", echo=False, encoding="utf-8"), []

    def start(line):
        child.sendline(line)
        child.expect(r"pid=(\d+)\s")
        started.append(int(child.match[1]))
        return started[-1]

    child.start = start
    yield child
    for pid in started:
        os.kill(pid, signal.SIGKILL)
    child.close(force=True)


def test_children_and_orphans_inside_the_root_but_nothing_else(shell, tmp_path):
    server = "sh -c 'echo pid=$$; read line < ../never' &"
    os.mkfifo(tmp_path / "never")
    began, root, owner = time.time(), str(tmp_path / "root"), processes.owner_of(shell.pid)
    child = shell.start(server)
    orphan = shell.start("pid=$(sleep 100 >/dev/null & echo $!); echo pid=$pid")
    shell.start("pid=$(cd /; sleep 100 >/dev/null & echo $!); echo pid=$pid")
    shell.start("sh -c 'echo pid=$$; read line < ../never' git_ckpt.daemon &")
    ended = time.time()

    found = dict(processes.left_running(owner, began, ended, root))
    assert found.keys() == {child, orphan}
    assert found[child] == "sh -c echo pid=$$; read line < ../never"
    assert processes.left_running(owner, ended + 1, ended + 2, root) == []
    assert processes.left_running(owner, began - 100, began - 50, root) == []
    # To the process that opened the terminal, neither its shell nor what that started is a leftover.
    ours = processes.left_running(processes.owner_of(os.getpid()), began - 100, ended, root)
    assert {shell.pid, child, orphan}.isdisjoint(dict(ours))
