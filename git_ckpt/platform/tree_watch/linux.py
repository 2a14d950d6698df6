"""watchdog's back end for Linux, on which the tests run what macOS shares with it. `inotify` is the quicker way."""

import itertools
import os

from watchdog import events
from watchdog.observers.inotify import InotifyObserver

from git_ckpt.platform import inotify
from git_ckpt.platform.tree_watch.changes import LOST, Change, Deliver, Stop

_MASKS: dict[type[events.FileSystemEvent], int] = {
    events.FileCreatedEvent: inotify.MOVED_TO,  # which it may have been, in place of another file
    events.FileModifiedEvent: inotify.MODIFY,
    events.FileAttribEvent: inotify.MODIFY,
    events.FileClosedEvent: inotify.MODIFY,
    events.FileDeletedEvent: inotify.DELETE,
    events.DirCreatedEvent: inotify.CREATE | inotify.ISDIR,
    events.DirAttribEvent: inotify.MODIFY | inotify.ISDIR,
    events.DirDeletedEvent: inotify.MOVED_FROM | inotify.ISDIR,  # likewise, with all that was in it
}
_MOVES = (events.FileMovedEvent, events.DirMovedEvent)


class _Handler(events.FileSystemEventHandler):
    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._cookies = itertools.count(1)

    def dispatch(self, event: events.FileSystemEvent) -> None:
        source, target = os.fsencode(event.src_path), os.fsencode(event.dest_path)
        if isinstance(event, events.EventsLostEvent):
            self._deliver([LOST])
        elif isinstance(event, _MOVES):
            kind, cookie = inotify.ISDIR if event.is_directory else 0, next(self._cookies)
            self._deliver(
                [Change(source, inotify.MOVED_FROM | kind, cookie), Change(target, inotify.MOVED_TO | kind, cookie)]
            )
        else:
            self._deliver([Change(source, _MASKS[type(event)])])


def start(top: bytes, deliver: Deliver) -> Stop:
    observer, handler = InotifyObserver(), _Handler(deliver)
    wanted = [*_MASKS, *_MOVES, events.EventsLostEvent]
    observer.schedule(handler, os.fsdecode(top), recursive=True, event_filter=wanted)
    # Unlike FSEvents, this back end does not tell when the watched directory itself is moved.
    observer.schedule(handler, os.fsdecode(os.path.dirname(top)), event_filter=[events.DirMovedEvent])
    observer.start()

    def stop() -> None:
        observer.stop()
        observer.join()

    return stop
