"""Hashing many files on threads."""

import hashlib
import os
import random
import threading

import pytest
from blake3 import blake3
from inprocess import in_process, sh  # noqa: F401

from git_ckpt.scan import batches
from git_ckpt.scan.reader import Reader, Request
from git_ckpt.scan.table import Stat


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MOST_FILES", 7)


@pytest.fixture
def contents(tmp_path):
    chance = random.Random(1)
    files = {b"f%d" % number: chance.randbytes(chance.choice((0, 9, 3000, 70_000))) for number in range(300)}
    for name, content in files.items():
        (tmp_path / os.fsdecode(name)).write_bytes(content)
    return files


def expected(content, algorithm="sha1"):
    oid = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).digest()
    return blake3(content).digest(), oid


def answers(names, algorithm="sha1", after_listing=lambda: None):
    requests = [Request(name, Stat.of(os.lstat(name)), wants_oid=True) for name in names]
    after_listing()
    root = os.open(".", os.O_RDONLY)
    try:
        return list(Reader(root, getattr(hashlib, algorithm), 1 << 20).hash_all(requests))
    finally:
        os.close(root)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_the_answers_come_in_order_and_no_thread_is_left(contents, algorithm):
    threads = threading.enumerate()
    assert answers(list(contents), algorithm) == [expected(each, algorithm) for each in contents.values()]
    assert threading.enumerate() == threads


def test_a_file_that_is_not_as_it_was_listed_gets_no_answer(contents):
    def disturb():
        os.unlink("f1")
        with open("f2", "ab") as file:
            file.write(b"more")

    found = answers(list(contents), after_listing=disturb)
    assert found[:4] == [expected(contents[b"f0"]), None, None, expected(contents[b"f3"])]


def test_an_interruption_ends_the_threads(contents, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    threads = threading.enumerate()
    monkeypatch.setattr(batches, "read", interrupt)
    with pytest.raises(KeyboardInterrupt):
        answers(list(contents))
    assert threading.enumerate() == threads


def test_a_save_and_a_restore_of_many_directories(project):
    for number in range(80):
        project.write(f"src/{number}/file", f"number {number}")
    project.commit()
    project.write("src/7/file", "number 8")
    before = project.snapshot()
    project.ckpt("save", "one")
    assert project.git("diff", "--name-only", "HEAD", "refs/ckpt/saved/one") == "src/7/file"
    sh(project, "rm -r src")
    project.ckpt("restore", "one")
    assert project.snapshot() == before
    project.ckpt("fsck")
