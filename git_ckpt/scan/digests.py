"""Hashes many small files while the caller goes on with its own work.

Helper processes do it, since threads would spend as long passing the GIL round as hashing. They only read.
Whatever they have not done when its answer is wanted, we do ourselves.
"""

import errno
import marshal
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from blake3 import blake3

from git_ckpt.platform import files, spawning, threads
from git_ckpt.scan import batches
from git_ckpt.scan.reader import GitHash, blob_id
from git_ckpt.scan.table import Stat

_ANSWER = struct.Struct("32s32s")  # a file's hash, and its blob's id padded with zeros
# A job's place in the shared file, and its size. After it come its answers, and then a byte that says they are there.
_TICKET = struct.Struct("=QQ")
_DONE = b"!"
_FILE_COST = 32 << 10  # opening a file takes as long as hashing this many bytes
_WORTH_HELPERS = 48 << 20  # less is done sooner than one starts
_HELPER = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve(sys.argv[1])"

Job = tuple[list[bytes], bytes, list[bool]]  # paths, their packed stats, and whether each one's blob id is wanted


def _do(root_fd: int, git_hash: GitHash, job: Job) -> bytes:
    paths, stats, with_oids = job
    return b"".join(
        [
            bytes(_ANSWER.size)
            if data is None
            else _ANSWER.pack(blake3(data).digest(), blob_id(git_hash, data) if with_oid else b"")
            for data, with_oid in zip(batches.read(root_fd, paths, stats), with_oids, strict=True)
        ]
    )


def _work(root_fd: int, git_hash: GitHash, jobs_fd: int, ticket: bytes) -> None:
    start, size = _TICKET.unpack(ticket)
    answers = _do(root_fd, git_hash, marshal.loads(os.pread(jobs_fd, size, start)))
    if os.pwrite(jobs_fd, answers, start + size) != len(answers):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.pwrite(jobs_fd, _DONE, start + size + len(answers))


def serve(algorithm: str) -> None:
    """A helper's whole life."""
    import hashlib

    root_fd, jobs_fd, tickets_fd = 3, 4, 5
    while ticket := os.read(tickets_fd, _TICKET.size):
        _work(root_fd, getattr(hashlib, algorithm), jobs_fd, ticket)
    os._exit(0)


class _Crew:
    """Jobs go in a file that the helpers share, and a ticket for each in a pipe, which gives it to one reader."""

    def __init__(self, root_fd: int, git_hash: GitHash) -> None:
        self._jobs = spawning.nameless_file()
        self._work = partial(_work, root_fd, git_hash, self._jobs.fileno())
        self._tickets, posting = os.pipe()
        os.set_blocking(posting, False)
        self._posting = open(posting, "wb", buffering=0)  # noqa: SIM115
        self._posted: list[tuple[bytes, int, int]] = []  # each ticket, and where its answers begin and end
        self._helpers: list[int] = []

        # It gets our modules, and none from the directory that it happens to be in.
        package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        words = [sys.executable, "-I", "-S", "-c", _HELPER, git_hash(b"").name, *filter(None, sys.path), package]
        with open(os.devnull, "r+b") as null, suppress(OSError):
            fds = [*[null.fileno()] * 3, root_fd, self._jobs.fileno(), self._tickets]
            for _ in range(threads.COUNT - 1):
                self._helpers.append(spawning.spawn(words, fds, os.environ))

    def post(self, job: Job) -> None:
        data, start = marshal.dumps(job), self._posted[-1][2] + len(_DONE) if self._posted else 0
        os.lseek(self._jobs.fileno(), start, os.SEEK_SET)
        files.write_all(self._jobs.fileno(), data)
        ticket, answers = _TICKET.pack(start, len(data)), start + len(data)
        self._posted.append((ticket, answers, answers + len(job[0]) * _ANSWER.size))
        if not self._posting.write(ticket):  # the pipe is full
            self._work(ticket)

    def answers(self) -> Iterator[bytes]:
        """Each job's, in order. Rather than wait for one, we take the next ticket."""
        self._posting.close()
        for ticket, start, end in self._posted:
            while os.pread(self._jobs.fileno(), len(_DONE), end) != _DONE:
                if waiting := os.read(self._tickets, _TICKET.size):
                    self._work(waiting)
                elif self._helpers:
                    os.waitpid(self._helpers.pop(), 0)
                else:
                    self._work(ticket)
            yield os.pread(self._jobs.fileno(), end - start, start)

    def close(self) -> None:
        while self._helpers:
            spawning.kill(self._helpers.pop())
        self._jobs.close()
        self._posting.close()
        os.close(self._tickets)


class Digests:
    """`ask` any number of times, take the `answers` once, and `close` whatever happens."""

    def __init__(self, root_fd: int, git_hash: GitHash) -> None:
        self._root_fd = root_fd
        self._git_hash = git_hash
        self._paths: list[bytes] = []
        self._stats: list[Stat] = []
        self._with_oids: list[bool] = []
        self._cost = 0
        self._crew: _Crew | None = None

    def close(self) -> None:
        if self._crew:
            self._crew.close()

    def ask(self, paths: Sequence[bytes], stats: Sequence[Stat], *, with_oids: bool) -> None:
        self._paths += paths
        self._stats += stats
        self._with_oids += [with_oids] * len(paths)
        if self._crew is None:
            self._cost += sum(_FILE_COST + stat.size for stat in stats)
            if self._cost > _WORTH_HELPERS:
                self._crew = _Crew(self._root_fd, self._git_hash)
        if self._crew and len(self._paths) >= batches.MOST_FILES:
            self._post(self._crew)

    def answers(self) -> Iterator[tuple[bytes, bytes]]:
        """Each file's hash and blob id, in order. Both are zeros if it could not be read as its stat had it."""
        if self._crew:
            self._post(self._crew)
            packed = self._crew.answers()
        else:
            packed = (_do(self._root_fd, self._git_hash, job) for job in self._take_jobs())
        return chain.from_iterable(map(_ANSWER.iter_unpack, packed))

    def _post(self, crew: _Crew) -> None:
        for job in self._take_jobs():
            crew.post(job)

    def _take_jobs(self) -> list[Job]:
        parts = batches.split([stat.size for stat in self._stats])
        jobs = [(self._paths[part], batches.packed(self._stats[part]), self._with_oids[part]) for part in parts]
        self._paths, self._stats, self._with_oids = [], [], []
        return jobs
