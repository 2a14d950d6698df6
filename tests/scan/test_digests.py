"""Hashing on helper processes gives the same answers as hashing here, whatever becomes of the helpers."""

import hashlib
import os
import random
import signal
import sys
from contextlib import closing

import pytest
from blake3 import blake3
from inprocess import in_process, sh  # noqa: F401

from git_ckpt.platform import spawning
from git_ckpt.scan import batches, digests
from git_ckpt.scan.digests import Digests
from git_ckpt.scan.table import Stat

NOTHING = bytes(32), bytes(32)


@pytest.fixture
def helpers(monkeypatch):
    """Has two started for any amount of work, and lists their pids."""
    started, spawn = [], spawning.spawn
    monkeypatch.setattr(digests, "_WORTH_HELPERS", 0)
    monkeypatch.setattr("git_ckpt.platform.threads.COUNT", 3)
    monkeypatch.setattr(spawning, "spawn", lambda *arguments: started.append(spawn(*arguments)) or started[-1])
    return started


@pytest.fixture
def contents(tmp_path):
    chance = random.Random(1)
    files = {b"f%d" % number: chance.randbytes(chance.choice((0, 9, 3000, 70_000))) for number in range(300)}
    for name, content in files.items():
        (tmp_path / os.fsdecode(name)).write_bytes(content)
    return files


def expected(content, algorithm="sha1"):
    oid = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).digest()
    return blake3(content).digest(), oid.ljust(32, b"\0")


def answers(names, algorithm="sha1", before_asking=lambda: None, before_finishing=lambda: None):
    stats, root = [Stat.of(os.lstat(name)) for name in names], os.open(".", os.O_RDONLY)
    before_asking()
    with closing(Digests(root, getattr(hashlib, algorithm))) as asked:
        asked.ask(names, stats, with_oids=True)
        before_finishing()
        found = list(asked.answers())
    os.close(root)
    return found


def assert_all_gone(pids):
    for pid in pids:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_helpers_alone_get_it_right(helpers, contents, monkeypatch, tmp_path, algorithm):
    (tmp_path / "blake3.py").write_text("raise SystemExit")  # the directory lends them no module
    monkeypatch.setattr(digests, "_work", lambda *_: pytest.fail("the helpers left work undone"))
    monkeypatch.setattr(os, "read", lambda *_: b"")  # we take no ticket
    assert answers(list(contents), algorithm) == [expected(each, algorithm) for each in contents.values()]
    assert len(helpers) == 2
    assert_all_gone(helpers)


def test_a_file_that_is_not_as_it_was_listed_gets_no_answer(helpers, contents):
    def disturb():
        os.unlink("f1")
        with open("f2", "ab") as file:
            file.write(b"more")

    found = answers(list(contents), before_asking=disturb)
    assert found[:4] == [expected(contents[b"f0"]), NOTHING, NOTHING, expected(contents[b"f3"])]


def test_what_dead_helpers_have_left_undone_is_done_here(helpers, contents, monkeypatch):
    monkeypatch.setattr(os, "read", lambda *_: b"")  # as if they had taken every ticket
    found = answers(list(contents), before_finishing=lambda: [os.kill(pid, signal.SIGKILL) for pid in helpers])
    assert found == [expected(content) for content in contents.values()]
    assert_all_gone(helpers)


def test_with_no_helper_and_more_jobs_than_the_pipe_holds(helpers, contents, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonexistent/python")
    monkeypatch.setattr(batches, "MOST_FILES", 1)
    names = [name for name, content in contents.items() if len(content) == 9] * 100
    assert len(names) * digests._TICKET.size > 1 << 16
    assert answers(names) == [expected(contents[name]) for name in names]


def test_an_interruption_ends_the_helpers(helpers, contents):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        answers(list(contents), before_finishing=interrupt)
    assert len(helpers) == 2
    assert_all_gone(helpers)


def test_a_save_and_a_restore_of_many_directories(helpers, project):
    for number in range(80):
        project.write(f"src/{number}/file", f"number {number}")
    project.commit()
    project.write("src/7/file", "number 8")
    before = project.snapshot()
    project.ckpt("save", "one")
    assert helpers
    assert project.git("diff", "--name-only", "HEAD", "refs/ckpt/saved/one") == "src/7/file"
    sh(project, "rm -r src")
    project.ckpt("restore", "one")
    assert project.snapshot() == before
    project.ckpt("fsck")
