"""Reads the observer's log, also while it is being written. docs/internals/observer.md gives the format."""

import fcntl
import mmap
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import BinaryIO, NamedTuple

from git_ckpt.errors import NewerFormatError
from git_ckpt.platform import files

VERSION = 1
_MAGIC = b"git-ckpt-observer-log "


class Reason(Enum):
    """Why something may have happened that the log does not show."""

    NO_LOG = "no-log"
    KERNEL = "kernel"
    REFUSED = "refused"
    NESTED = "nested"
    SETUID = "setuid"
    CONFINED = "confined"
    UNAVAILABLE = "unavailable"
    DIED = "died"
    DEADLINE = "deadline"
    DAMAGED = "damaged"
    IO_URING = "io_uring"
    MOUNTS = "mounts"
    UNREADABLE = "unreadable"
    ARCHITECTURE = "architecture"
    PATH = "path"


_EXPLANATIONS = {
    Reason.NO_LOG: "the observer left no log",
    Reason.KERNEL: "the observer needs Linux 5.5 or later",
    Reason.REFUSED: "the system did not allow the observer",
    Reason.NESTED: "another observer was already watching",
    Reason.SETUID: "the line names a program that needs its privileges",
    Reason.CONFINED: "a confined command is not observed",
    Reason.UNAVAILABLE: "the observer is built only for Linux on x86-64 and AArch64",
    Reason.DIED: "the observer ended early",
    Reason.DEADLINE: "the observer passed its deadline",
    Reason.DAMAGED: "the observer's log is damaged",
    Reason.IO_URING: "a program used io_uring",
    Reason.MOUNTS: "a program changed its view of the file system",
    Reason.UNREADABLE: "a program's memory could not be read",
    Reason.ARCHITECTURE: "a program made another architecture's system calls",
    Reason.PATH: "a path could not be followed",
}
_NEVER_STARTED = {Reason.NO_LOG, Reason.KERNEL, Reason.REFUSED, Reason.NESTED, Reason.SETUID}
# These are logged again after each mark if they still happen. The others are logged once, and hold from then on.
_PASSING = {Reason.UNREADABLE, Reason.ARCHITECTURE, Reason.PATH}


class Outcome(Enum):
    """Whether a file's old state was saved, or why it is only named."""

    SAVED = "saved"
    PRIVATE = "private"
    SPECIAL = "special"
    OVER_BUDGET = "over-budget"
    FAILED = "failed"


class Reach(Enum):
    NETWORK = "network"
    LOOPBACK = "loopback"
    UNIX = "unix"


@dataclass(frozen=True)
class BlindSpot:
    reason: Reason
    detail: str = ""  # a program's name, a path or the system's error: users' text

    def __str__(self) -> str:
        return _EXPLANATIONS[self.reason] + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class Connection:
    reach: Reach
    address: str
    time_ns: int

    @property
    def is_local(self) -> bool:
        """Whether it may have handed work to another process on this machine."""
        return self.reach is not Reach.NETWORK


class Metadata(NamedTuple):
    mode: int  # with the file's type
    uid: int
    gid: int
    size: int
    mtime_ns: int
    ctime_ns: int
    device: int
    inode: int
    links: int


@dataclass(frozen=True)
class OldFile:
    """A path as it was before the first call that could have changed it."""

    path: bytes  # absolute, with no symlink before its last name
    time_ns: int
    outcome: Outcome
    metadata: Metadata | None = None  # None if it did not exist
    content: str | None = None  # the file that holds its bytes, or a symlink's target
    xattrs: dict[bytes, bytes] = field(default_factory=dict)
    is_changed_in_place: bool = False  # if so, its other hard links changed with it


@dataclass
class Observation:
    """A stretch of a log."""

    end: int = 0  # the offset where it stops
    is_open: bool = False  # processes are still running under the observer
    ended_ns: int | None = None  # when the last of them ended
    written: dict[bytes, int] = field(default_factory=dict)  # absolute paths inside, each with its last time
    old_files: dict[bytes, OldFile] = field(default_factory=dict)  # outside files, and hard-linked ones anywhere
    connections: list[Connection] = field(default_factory=list)
    setuid_programs: list[bytes] = field(default_factory=list)  # started without their privileges
    blind_spots: list[BlindSpot] = field(default_factory=list)

    @property
    def observed(self) -> str:
        """`full`, `some` or `none`. Only `full` is evidence that something did not happen."""
        if any(spot.reason in _NEVER_STARTED for spot in self.blind_spots):
            return "none"
        return "some" if self.blind_spots else "full"


def mark(log: str) -> int:
    """Divides a log, and returns the offset. What happens again after it is logged, and saved, again."""
    try:
        fd = os.open(os.path.join(log, "log"), os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return 0
    try:
        if not os.fstat(fd).st_size:  # the header is yet to come
            return 0
        os.write(fd, b"mark %d \0" % time.time_ns())
        return os.lseek(fd, 0, os.SEEK_CUR)
    finally:
        os.close(fd)


def read(log: str, start: int = 0, end: int | None = None) -> Observation:
    """What a log holds between two offsets that `mark` returned. With no `end`, up to its last whole record."""
    with _opened(log) as opened:
        if opened is None:
            return Observation(start, blind_spots=[BlindSpot(Reason.NO_LOG)])
        data, has_writer = opened
        first = data.find(b"\0") + 1
        start, whole = max(start, first), data.rfind(b"\0") + 1
        end = whole if end is None else min(max(end, start), whole)
        has_ended = data.rfind(b"\0end ") >= 0
        reader = _Reader(log, Observation(end, is_open=has_writer and not has_ended))
        for record in _records(data, first, start, b"blind "):
            reader.take(record)
        seen = reader.seen
        seen.blind_spots = [spot for spot in seen.blind_spots if spot.reason not in _PASSING]
        for record in _records(data, start, end):
            reader.take(record)
        reasons = {spot.reason for spot in seen.blind_spots}
        if not has_writer and not has_ended and not reasons & {*_NEVER_STARTED, Reason.DIED, Reason.DEADLINE}:
            seen.blind_spots.append(BlindSpot(Reason.DIED))
        return seen


def shell_line(log: str) -> str:
    """The line that an agent handed to the observer, or "" if it was not started that way."""
    with _opened(log) as opened:
        for record in _records(opened[0], 1, len(opened[0]), b"line ") if opened else ():
            return os.fsdecode(record.split(b" ", 2)[-1])
    return ""


def processes(log: str) -> list[int]:
    """The pids of the keeper and the supervisor, for as long as the log is being written."""
    with _opened(log) as opened:
        for record in _records(opened[0], 1, len(opened[0]), b"start ") if opened and opened[1] else ():
            return [int(pid) for pid in record.split()[2:] if pid.isdigit()]
    return []


@contextmanager
def _opened(log: str) -> Iterator[tuple[mmap.mmap, bool] | None]:
    """A log's bytes and whether it still has a writer, or None if there is no log."""
    path = os.path.join(log, "log")
    if not os.path.isfile(path) or not os.path.getsize(path):
        yield None
        return
    with open(path, "rb") as file:
        has_writer = _has_writer(file)  # asked first: a writer that leaves meanwhile has written its end
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header, terminator, _ = data[:64].partition(b"\0")
            version = header.removeprefix(_MAGIC)
            is_log = terminator and header.startswith(_MAGIC) and version.isdigit()
            if is_log and int(version) > VERSION:
                raise NewerFormatError("the observer's log", int(version))
            yield (data, has_writer) if is_log else None


def _has_writer(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _records(data: mmap.mmap, start: int, end: int, prefix: bytes = b"") -> Iterator[bytes]:
    """The whole records between two offsets that begin with a prefix. Each follows a NUL, and ends with one."""
    before = start - 1
    while (before := data.find(b"\0" + prefix, before, end)) >= 0 and (after := data.find(b"\0", before + 1, end)) >= 0:
        yield data[before + 1 : after]
        before = after


class _Reader:
    def __init__(self, log: str, seen: Observation) -> None:
        self.log = log
        self.seen = seen
        self.linked: dict[tuple[int, int], list[bytes]] = {}  # by inode, the paths that got another name
        self.shared: dict[tuple[int, int], OldFile] = {}  # by inode, the first record of a file with several names

    def take(self, record: bytes) -> None:
        try:
            kind, when, details = record.split(b" ", 2)
            self._take(kind, int(when), details)
        except (ValueError, TypeError, OSError):
            self._blind(BlindSpot(Reason.DAMAGED))

    def _take(self, kind: bytes, when: int, details: bytes) -> None:
        word, _, rest = details.partition(b" ")
        if kind == b"write":
            self.seen.written[details] = when
        elif kind == b"absent":
            self.seen.old_files.setdefault(rest, OldFile(rest, when, Outcome(word.decode())))
        elif kind == b"old":
            self._old(when, Outcome(word.decode()), rest)
        elif kind == b"link":
            inode, path = rest.split(b" ", 1)
            self.linked.setdefault((int(word), int(inode)), []).append(path)
        elif kind == b"connect":
            self.seen.connections.append(Connection(Reach(word.decode()), os.fsdecode(rest), when))
        elif kind == b"setuid":
            self.seen.setuid_programs.append(details)
        elif kind == b"blind":
            self._blind(BlindSpot(Reason(word.decode()), os.fsdecode(rest)))
        elif kind == b"end":
            self.seen.ended_ns = when
        elif kind not in (b"start", b"line", b"mark"):
            raise ValueError(kind)

    def _blind(self, spot: BlindSpot) -> None:
        if spot not in self.seen.blind_spots:
            self.seen.blind_spots.append(spot)

    def _old(self, when: int, outcome: Outcome, details: bytes) -> None:
        *numbers, path = details.split(b" ", 11)
        number, in_place, *rest = map(int, numbers)
        metadata = Metadata(*rest)
        old = OldFile(path, when, outcome, metadata, is_changed_in_place=bool(in_place))
        if outcome is Outcome.SAVED:
            saved = os.path.join(self.log, str(number))
            old = replace(old, content=None if stat.S_ISDIR(metadata.mode) else saved, xattrs=_xattrs(saved))
        inode = (metadata.device, metadata.inode)
        first = self.shared.get(inode)
        if first and outcome is not Outcome.PRIVATE:  # it may have been changed through another name since
            old = replace(first, path=path, is_changed_in_place=first.is_changed_in_place or old.is_changed_in_place)
        elif metadata.links > 1 and stat.S_ISREG(metadata.mode):
            self.shared[inode] = old
        self.seen.old_files.setdefault(path, old)
        for other in self.linked.get(inode, []) if in_place and metadata.links > 1 else []:
            self.seen.old_files.setdefault(other, replace(old, path=other))


def _xattrs(saved: str) -> dict[bytes, bytes]:
    found, rest = {}, files.read_if_present(saved + ".xattrs") or b""
    while rest:
        head, rest = rest.split(b"\0", 1)
        size, name = head.split(b" ", 1)
        found[name], rest = rest[: int(size)], rest[int(size) :]
    return found
