"""Hashes many small files while the caller goes on with its own work.

Helper processes do it, since threads would spend as long passing the GIL round as hashing. They only read.
Work that one leaves undone, by dying, looks like a file that could not be read.
"""

import marshal
import os
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from blake3 import blake3

from git_ckpt import files, spawning, threads
from git_ckpt.scan import batches
from git_ckpt.scan.reader import GitHash, blob_id
from git_ckpt.scan.table import Stat

_ANSWER = struct.Struct("32s32s")  # a file's hash, and its blob's id padded with zeros
_TICKET = struct.Struct("=QQQ")  # where a job begins, its size, and the number of its first file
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


class _Desk:
    """What we and the helpers share: a file of jobs, a pipe of tickets for them, and a file of answers."""

    def __init__(self, git_hash: GitHash, root: int, jobs: int, tickets: int, answers: int) -> None:
        self._git_hash = git_hash
        self.fds = root, jobs, tickets, answers

    def do(self, ticket: bytes) -> int:
        """Returns the number of the job's first file."""
        root, jobs, _, answers = self.fds
        start, size, first = _TICKET.unpack(ticket)
        os.pwrite(answers, _do(root, self._git_hash, marshal.loads(os.pread(jobs, size, start))), first * _ANSWER.size)
        return int(first)

    def tickets(self) -> Iterator[bytes]:
        """Each goes to one reader only."""
        return iter(lambda: os.read(self.fds[2], _TICKET.size), b"")


def serve(algorithm: str) -> None:
    """A helper's whole life."""
    import hashlib

    desk = _Desk(getattr(hashlib, algorithm), 3, 4, 5, 6)
    for ticket in desk.tickets():
        desk.do(ticket)
    os._exit(0)


class _Crew:
    def __init__(self, root_fd: int, git_hash: GitHash) -> None:
        self._jobs, self._answers = spawning.nameless_file(), spawning.nameless_file()
        self._taking, posting = os.pipe()
        os.set_blocking(posting, False)
        self._posting = open(posting, "wb", buffering=0)  # noqa: SIM115
        self._desk = _Desk(git_hash, root_fd, self._jobs.fileno(), self._taking, self._answers.fileno())
        self._posted = self._count = 0  # bytes of jobs, and files in them
        self._helpers: list[int] = []

        # It gets our modules, and none from the directory that it happens to be in.
        package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        words = [sys.executable, "-I", "-S", "-c", _HELPER, git_hash(b"").name, *filter(None, sys.path), package]
        with open(os.devnull, "r+b") as null, suppress(OSError):  # without helpers, `finish` does it all
            for _ in range(threads.COUNT - 1):
                self._helpers.append(spawning.spawn(words, [*[null.fileno()] * 3, *self._desk.fds], os.environ))

    def post(self, job: Job) -> None:
        data = marshal.dumps(job)
        files.write_all(self._jobs.fileno(), data)
        ticket = _TICKET.pack(self._posted, len(data), self._count)
        self._posted, self._count = self._posted + len(data), self._count + len(job[0])
        if not self._posting.write(ticket):  # the pipe is full
            self._desk.do(ticket)

    def finish(self, progress: Callable[[int, int], None]) -> bytes:
        self._posting.close()
        for ticket in self._desk.tickets():
            progress(self._desk.do(ticket), self._count)
        while self._helpers:
            os.waitpid(self._helpers.pop(), 0)
        return self._answers.read().ljust(self._count * _ANSWER.size, b"\0")

    def close(self) -> None:
        while self._helpers:
            spawning.kill(self._helpers.pop())
        for file in (self._jobs, self._answers, self._posting):
            file.close()
        os.close(self._taking)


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

    def answers(self, progress: Callable[[int, int], None]) -> Iterator[tuple[bytes, bytes]]:
        """Each file's hash and blob id, in order. Both are zeros if it could not be read as its stat had it."""
        if self._crew:
            self._post(self._crew)
            return _ANSWER.iter_unpack(self._crew.finish(progress))
        return _ANSWER.iter_unpack(b"".join([_do(self._root_fd, self._git_hash, job) for job in self._take_jobs()]))

    def _post(self, crew: _Crew) -> None:
        for job in self._take_jobs():
            crew.post(job)

    def _take_jobs(self) -> list[Job]:
        parts = batches.split([stat.size for stat in self._stats])
        jobs = [(self._paths[part], batches.packed(self._stats[part]), self._with_oids[part]) for part in parts]
        self._paths, self._stats, self._with_oids = [], [], []
        return jobs
