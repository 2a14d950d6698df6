"""watchdog's back end for macOS. It can only be imported there.

We take the flags as FSEvents gives them, because the library's own events do not tell that some were dropped.
"""

import os
from collections.abc import Sequence

from watchdog.observers.api import EventQueue, ObservedWatch
from watchdog.observers.fsevents import FSEventsEmitter

from git_ckpt.platform import inotify
from git_ckpt.platform.tree_watch.changes import LOST, RENAMED, Change, Deliver, Stop

# kFSEventStreamEventFlag..., as in <CoreServices/FSEvents.h>.
_OF_STREAM = 0xFF  # MustScanSubDirs, UserDropped, KernelDropped, EventIdsWrapped, HistoryDone, RootChanged, (Un)mount
_CREATED = 0x100 | 0x400000  # ItemCreated, ItemCloned
_REMOVED = 0x200
_RENAMED = 0x800
_WRITTEN = 0x400 | 0x1000 | 0x2000 | 0x4000 | 0x8000  # ItemInodeMetaMod, Modified, FinderInfoMod, ChangeOwner, XattrMod
_IS_DIRECTORY = 0x20000
_IS_HARD_LINK = 0x100000 | 0x200000  # ItemIsHardlink, ItemIsLastHardlink

_MASKS = {_CREATED: inotify.CREATE, _REMOVED: inotify.DELETE, _RENAMED: RENAMED, _WRITTEN: inotify.MODIFY}


def _change(path: bytes, inode: int | None, flags: int) -> Change:
    if flags & _OF_STREAM:
        return LOST
    mask = sum(bits for flag, bits in _MASKS.items() if flags & flag)
    # A file with other names has changed under those too.
    if not mask or (flags & _RENAMED and not inode) or (flags & _IS_HARD_LINK and flags & _WRITTEN):
        return Change(path, inotify.OVERFLOW)
    cookie = inode if inode and flags & _RENAMED else 0
    return Change(path, mask | inotify.ISDIR if flags & _IS_DIRECTORY else mask, cookie)


class _Emitter(FSEventsEmitter):
    def __init__(self, top: bytes, deliver: Deliver) -> None:
        super().__init__(EventQueue(), ObservedWatch(os.fsdecode(top), recursive=True), latency=0)
        self._deliver = deliver

    def events_callback(
        self, paths: Sequence[str | bytes], inodes: Sequence[int | None], flags: Sequence[int], ids: Sequence[int]
    ) -> None:
        self._deliver(list(map(_change, map(os.fsencode, paths), inodes, flags)))


def start(top: bytes, deliver: Deliver) -> Stop:
    emitter = _Emitter(top, deliver)
    try:
        emitter.start()
    except RuntimeError as error:  # as when the system's limit on streams is reached
        raise OSError(0, str(error)) from None

    def stop() -> None:
        emitter.stop()
        emitter.join()

    return stop
