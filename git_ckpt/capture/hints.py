"""What the caller of a checkpoint knows that a scan does not: where to look, and how much time there is."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.store.items import Item

if TYPE_CHECKING:
    from git_ckpt.capture.watcher import Watcher


class Written(NamedTuple):
    """A directory that a restore has just made. Its small files were read back as they were written."""

    path: bytes
    item: Item
    finished: int  # the file system's clock after the last write, and before the directory got its name


class Hints(NamedTuple):
    """What is known of the changes since the stat table was last brought up to date."""

    is_complete: bool  # if so, nothing else is scanned
    paths: Collection[bytes] = ()  # to read again, whatever their stat says
    trees: Collection[bytes] = ()  # directories to list again with all below them
    included: tuple[bytes, ...] | None = None  # roots to use, whatever the settings have become
    written: Collection[Written] = ()  # ignored directories, all of whose content is in the vault
    watcher: "Watcher | None" = None  # where the hints came from. It is told of each directory before it is listed.
    as_of: int | None = None  # the file system's clock when the watcher gave them
    # The file system's time from which the next command may have been running, or None while it is still held back.
    overtaken_at: Callable[[], int | None] = lambda: None
    is_quiet: bool = False  # nothing at all has changed since the last checkpoint: see quiet.py


FULL_SCAN = Hints(is_complete=False)
