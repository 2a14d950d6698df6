"""Where the spares are, whose each one is, and how long it lasts.

`spares/ID` in the user's state directory is a spare, or a link to one that `spare.directory` has put elsewhere. So
every spare can be found without the settings, which may have gone with the repository.
"""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.git import shadow
from git_ckpt.git.repository import ours_in
from git_ckpt.platform import files, sides
from git_ckpt.store import network, replica
from git_ckpt.store.commits import MAIN
from git_ckpt.store.database import FILE_NAME

FORMAT = 1
DAYS_KEPT = 14  # once its repository is gone
_DAYS_KEPT_FOR_OTHERS = 90  # since another host last updated it; only that host can see its repository
ID_FILE = "spare"  # in the store; it holds the spare's id
_DAY = 86_400
_ID = re.compile(r"[0-9a-f]{16}")


class Record(NamedTuple):
    """The content of `spare.json`."""

    git_dir: str  # the one that the worktrees share
    stamp: Sequence[int]  # of the store's id file. Moving the repository keeps it, and copying does not.
    roots: Mapping[str, str]  # of each workspace, by its id
    uncopied: Sequence[str] = ()  # git's packs on another file system, of which it has only what no remote has
    is_superseded: bool = False  # another has taken its place on purpose, so it is recovered only by its id
    host: str = ""  # on which its paths are valid

    @property
    def is_of_this_host(self) -> bool:
        return self.host in ("", sides.ours().host)

    def has_stamp_of(self, store_dir: str) -> bool:
        """A network file system may number its inodes afresh at each mount, so there the path stands in for that."""
        stamp = stamp_in(store_dir)
        is_renumbered = ours_in(self.git_dir) == store_dir and self.stamp[1:] == stamp[1:]
        return self.stamp == stamp or (is_renumbered and network.is_marked(store_dir))


class Size(NamedTuple):
    total: int
    own: int  # the part that no hard link shares


class Spare:
    def __init__(self, id: str) -> None:
        self.id = id
        self.directory = f"{spares_directory()}/{id}"
        self.git = f"{self.directory}/git"  # the files of the git directory, without the objects and the store
        self.objects = f"{self.directory}/objects"
        self.store = f"{self.directory}/store"
        self.lost_reflogs = f"{self.directory}/lost-reflogs"
        self.record_path = f"{self.directory}/spare.json"
        self._gone_marker = f"{self.directory}/gone"  # the hook client makes it too

    def read(self) -> Record | None:
        """None if it has no record that can be read."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            document = json.loads(files.read_if_present(self.record_path) or b"")
            if (format := document.pop("format")) > FORMAT:
                raise NewerFormatError(f"the spare '{self.directory}'", format)
            record = Record(**document)
            if all(map(os.path.isabs, (record.git_dir, *record.roots.values()))):
                return record
        return None

    def write(self, record: Record) -> None:
        old = self.read()
        files.replace(self.record_path, json.dumps({"format": FORMAT, **record._asdict()}).encode())
        if old and old.roots.get(MAIN) != record.roots.get(MAIN):
            self._unmark_place(old)

    def create(self, parent: str) -> None:
        """Makes its directory in `parent`. One that lies elsewhere is removed, since it is about to be filled anew."""
        wanted = f"{parent}/{self.id}"
        os.makedirs(os.path.dirname(spares_directory()), 0o700, exist_ok=True)
        for directory in (spares_directory(), parent):
            os.makedirs(directory, 0o700, exist_ok=True)
        is_usual = os.path.samefile(parent, spares_directory())
        points_to = os.readlink(self.directory) if os.path.islink(self.directory) else None
        if os.path.lexists(self.directory) and points_to != (None if is_usual else wanted):
            self.remove()
        for directory in (wanted, *(f"{wanted}/{name}" for name in ("git", "objects", "objects/pack", "store"))):
            os.makedirs(directory, 0o700, exist_ok=True)
        if not os.path.lexists(self.directory):
            os.symlink(wanted, self.directory)

    def remove(self) -> None:
        """The record goes first, so that what a killed removal leaves is never taken for a spare."""
        import shutil

        with suppress(NewerFormatError):
            if record := self.read():
                self._unmark_place(record)
        files.remove_if_present(self.record_path)
        place = os.path.realpath(self.directory)
        if os.path.isdir(place) and os.path.basename(place) == self.id:
            shutil.rmtree(place)
        files.remove_if_present(self.directory)

    # What the hook client goes by, to say that a repository is gone

    def mark_place(self, record: Record) -> None:
        files.remove_if_present(self._gone_marker)
        if root := record.roots.get(MAIN):
            content = os.fsencode(f"{self.id} {sides.ours().host}\n{record.git_dir}")
            if files.read_if_present(_place_file(root)) != content:
                os.makedirs(os.path.dirname(_place_file(root)), 0o700, exist_ok=True)
                files.replace(_place_file(root), content, durable=False)

    def _unmark_place(self, record: Record) -> None:
        root = record.roots.get(MAIN)
        if root and (files.read_if_present(_place_file(root)) or b"").startswith(self.id.encode()):
            files.remove_if_present(_place_file(root))

    def note_gone(self) -> None:
        with suppress(OSError):
            os.close(os.open(self._gone_marker, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def note_if_gone(self) -> bool:
        record = self.read()
        if record and not record.is_of_this_host:
            return False
        is_gone = record is not None and not (self.has_repository(record) and os.path.isdir(main_root(record)))
        if is_gone:
            self.note_gone()
        elif record:  # its disk may have come back
            with suppress(OSError):
                files.remove_if_present(self._gone_marker)
        return is_gone

    def gone_since(self) -> int | None:
        """When its repository was first found to be gone, in nanoseconds."""
        signature = files.signature(self._gone_marker)
        return signature[2] if signature else None

    # Its repository

    def is_claimed(self, record: Record) -> bool:
        """Whether the store that it is the spare of is still in its place. A copy put there does not count."""
        store_dir = ours_in(record.git_dir)
        if id_in(store_dir) != self.id or not os.path.exists(f"{store_dir}/{FILE_NAME}"):
            return False
        return record.has_stamp_of(store_dir) or replica.revision_in(store_dir) == replica.revision_in(self.store)

    def has_repository(self, record: Record) -> bool:
        return is_git_directory(record.git_dir) and self.is_claimed(record)

    def updated(self) -> float:
        names = (self.record_path, f"{self.store}/{FILE_NAME}", f"{self.store}/{FILE_NAME}-wal")
        # Reading the journal makes an empty log, which is no update.
        return max((each[2] for each in map(files.signature, names) if each and each[1]), default=0) / 1e9

    def size(self) -> Size:
        total = own = 0
        for directory, _, names in os.walk(self.directory):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.lstat(f"{directory}/{name}")
                    total += status.st_size
                    own += status.st_size if status.st_nlink == 1 else 0
        return Size(total, own)


def spares_directory() -> str:
    return f"{shadow.state_directory()}/spares"


def _place_file(root: str) -> str:
    return f"{shadow.state_directory()}/places/{shadow.hash_of_path(root)}"


def id_at(root: str) -> str | None:
    """The id of the spare whose repository was last seen at `root`."""
    with suppress(OSError):
        id = os.fsdecode(files.read_if_present(_place_file(root)) or b"").partition(" ")[0]
        return id if _ID.fullmatch(id) else None
    return None


def id_in(store_dir: str) -> str | None:
    with suppress(OSError):
        id = (files.read_if_present(f"{store_dir}/{ID_FILE}") or b"").decode(errors="replace")
        return id if _ID.fullmatch(id) else None
    return None


def stamp_in(store_dir: str) -> list[int]:
    """The id file's inode and ctime."""
    signature = files.signature(f"{store_dir}/{ID_FILE}")
    return [signature[0], signature[-1]] if signature else []


def is_git_directory(git_dir: str) -> bool:
    """Whether it has the parts without which git finds no repository."""
    return all(os.access(f"{git_dir}/{name}", os.F_OK) for name in ("HEAD", "objects", "refs"))


def of_store(git_dir: str) -> tuple[Spare, Record] | None:
    """The spare of the repository with this git directory, if it has one."""
    id = id_in(ours_in(git_dir))
    spare = Spare(id) if id else None
    record = spare.read() if spare else None
    if spare and record and record.has_stamp_of(ours_in(git_dir)):
        return spare, record
    return None


def all_ids() -> list[str]:
    with suppress(OSError):
        return [name for name in files.names_in(spares_directory()) if _ID.fullmatch(name)]
    return []


def readable() -> list[tuple[Spare, Record]]:
    """Every spare that this release can use."""
    found = []
    for spare in map(Spare, all_ids()):
        with suppress(CkptError, OSError):
            if record := spare.read():
                found.append((spare, record))
    return found


def main_root(record: Record) -> str:
    """Where the repository is, or was. A bare one has only its git directory."""
    return record.roots.get(MAIN, record.git_dir)


def expire() -> None:
    """Removes the spares whose repositories have been gone for long enough, and the remains of killed removals."""
    for spare in map(Spare, all_ids()):
        with suppress(CkptError, OSError):
            record = spare.read()
            if record and not record.is_of_this_host and time.time() - spare.updated() > _DAYS_KEPT_FOR_OTHERS * _DAY:
                spare.remove()
                continue
            if record and not spare.note_if_gone():
                continue
            spare.note_gone()
            since = spare.gone_since()
            if since and time.time() - since / 1e9 > DAYS_KEPT * _DAY:
                spare.remove()


def expire_if_due() -> None:
    """Once a day."""
    marker = f"{spares_directory()}/expired"
    last = files.signature(marker)
    if os.path.isdir(spares_directory()) and not (last and abs(time.time() - last[2] / 1e9) < _DAY):
        files.replace(marker, durable=False)
        expire()
