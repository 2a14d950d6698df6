"""Saves the outside files that a command's line names, before it runs."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from git_ckpt import paths
from git_ckpt.journal.outside_files import OutsideFile, Pending, Unsaved, Version
from git_ckpt.outside import versions
from git_ckpt.outside.saver import NotSavedError, Saver
from git_ckpt.outside.zones import Zone, Zones

MOST_FILES = 20_000  # for one command


def is_recorded(zones: Zones, path: bytes) -> bool:
    return zones.of(path) not in (Zone.INSIDE, Zone.SKIPPED)


def below(zones: Zones, top: bytes, most: int) -> list[bytes] | None:
    """The paths below a directory that are saved or named. None if there are over `most`, or some cannot be listed."""
    wanted = partial(is_recorded, zones)
    try:
        found = list(islice(filter(wanted, versions.walk(top, wanted)), most + 1))
    except OSError:
        return None
    return found if len(found) <= most else None


class NamedFiles:
    """Serves one line. `is_late` says that the command may be running already, and `is_slow` that it soon will be."""

    def __init__(self, saver: Saver, zones: Zones, is_slow: Callable[[], bool], is_late: Callable[[], bool]) -> None:
        self._saver = saver
        self._zones = zones
        self._is_slow = is_slow
        self._is_late = is_late
        self._files: dict[bytes, OutsideFile] = {}
        self._is_all_listed = True
        self.is_whole = True  # whether these files will show all that the line does to the paths that it names

    def save(self, targets: Iterable[tuple[str, int]]) -> list[OutsideFile]:
        """Each target is a real path, with the most files below it that are worth saving: 0 for the path alone."""
        for path, most_below in targets:
            try:
                self._add(os.fsencode(path), most_below)
            except (OSError, _LateError):
                self._is_all_listed = False
        if self._is_all_listed:
            return list(self._files.values())
        # What appears may have been moved from a place that is not saved, so nothing may be removed.
        self.is_whole = False
        return [file._replace(pending=Pending.NAMED) for file in self._files.values() if file.old]

    def _add(self, path: bytes, most_below: int) -> None:
        if not is_recorded(self._zones, path):
            return
        old = versions.look(path)
        if old is None:
            while not os.path.lexists(paths.parent(path)):  # `mkdir -p` makes these too
                path = paths.parent(path)
            self._keep(path, None, Pending.NAMED_TREE)
        elif most_below and versions.is_directory(old):
            inside = below(self._zones, path, min(most_below, max(MOST_FILES - len(self._files), 0)))
            if inside is None:
                self._is_all_listed = False
                return
            self._keep(path, old, Pending.NAMED_TREE)
            for each in inside:
                self._keep(each, versions.look(each), Pending.NAMED)
        else:
            # Writing to a device or a pipe leaves no trace in its status.
            self.is_whole &= not versions.is_special(old) and self._zones.of(path) is not Unsaved.SPECIAL
            self._keep(path, old, Pending.NAMED_TREE if most_below else Pending.NAMED)

    def _keep(self, path: bytes, old: Version | None, pending: Pending) -> None:
        if known := self._files.get(path):
            self._files[path] = known._replace(pending=max(pending, known.pending))
            return
        zone = self._zones.of(path)
        unsaved = zone if isinstance(zone, Unsaved) else None
        if old and not unsaved:
            try:
                old = self._saver.save(old, partial(self._read_in_time, path, old))
            except NotSavedError as error:
                unsaved = error.reason
        if self._is_late():
            raise _LateError
        self._files[path] = OutsideFile(path, old, old, unsaved, pending)

    def _read_in_time(self, path: bytes, version: Version) -> Iterator[bytes]:
        for chunk in versions.content(path, version):
            if self._is_slow():
                raise NotSavedError(Unsaved.OVER_BUDGET)
            yield chunk


class _LateError(Exception):
    pass
