"""Workspace paths: bytes, relative to the root, with `/` between names. The root is `b""`.

An included path is absolute. In a manifest, `/` is one more directory in the root.
"""

import os
import unicodedata
from collections.abc import Collection, Iterator
from itertools import pairwise

# The journal records changes to git state under names that begin with `.git/`, which no workspace path does.
INDEX = b".git/index"
HEAD = b".git/HEAD"
OPERATION = b".git/operation"  # a merge, rebase or the like in progress

# A restore drafts a new path inside a directory of this name, beside the place where it belongs.
TEMPORARY = b".git-ckpt-tmp"
# A recovery puts the new git directory together in here, beside the place where it belongs.
RECOVERY_DRAFT = ".git-ckpt-recovery"

TOP = b"/"
TOP_NAME = b"beyond".ljust(256, b"-")  # what a manifest calls it: longer than any file's name can be

SQLITE_MAGIC = b"SQLite format 3\0"
SQLITE_SUFFIXES = (b"-wal", b"-shm", b"-journal")


def join(directory: bytes, name: bytes) -> bytes:
    if directory:
        return TOP + name if directory == TOP else directory + b"/" + name
    return TOP if name == TOP_NAME else name


def split(path: bytes) -> tuple[bytes, bytes]:
    directory, slash, name = path.rpartition(b"/")
    return (directory or slash, name) if path != TOP else (b"", TOP_NAME)


def parent(path: bytes) -> bytes:
    return split(path)[0]


def names(path: bytes) -> list[bytes]:
    """The names that lead to a path in a manifest."""
    if is_beyond(path):
        return [TOP_NAME, *names(path[1:])]
    return path.split(b"/") if path else []


def of_git_state(name: str) -> bytes:
    """The journal's name for a ref, or for a file in the git directory."""
    return b".git/" + as_bytes(name)


def git_state_name(path: bytes) -> str:
    """The reverse of `of_git_state`."""
    return as_text(path.removeprefix(b".git/"))


def is_git_state(path: bytes) -> bool:
    return path.startswith(b".git/")


def is_beyond(path: bytes) -> bool:
    """Whether it is an included path, outside the workspace."""
    return path[:1] == TOP


def depth(path: bytes) -> int:
    return path.count(b"/") + (path != TOP) if path else 0


def ancestors(path: bytes) -> Iterator[bytes]:
    """The directories above a path, nearest first, without the root."""
    while path := parent(path):
        yield path


def is_within(path: bytes, top: bytes) -> bool:
    return not top or path == top or path.startswith(top.rstrip(b"/") + b"/")


def quoted(path: bytes) -> str:
    """A path for a message. Escaping control characters is left to whoever prints it."""
    return f"'{os.fsdecode(path)}'"


def listed(some: Collection[bytes]) -> str:
    """The first few of some paths, for a message."""
    first = ", ".join(map(quoted, sorted(some)[:5]))
    return f"{first} and {len(some) - 5} more" if len(some) > 5 else first


def as_text(data: bytes) -> str:
    """Bytes as JSON can hold them, whatever the locale: those that are not UTF-8 become U+DC80 to U+DCFF."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def composed(path: bytes) -> bytes:
    """In Unicode's composed form, which is how git on macOS spells every name, whatever the disk has."""
    return path if path.isascii() else as_bytes(unicodedata.normalize("NFC", as_text(path)))


def folded(path: bytes) -> str:
    """The same for all spellings that differ only in case or in Unicode normalisation, as macOS takes for one."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", as_text(path)).casefold())


def is_log(path: bytes) -> bool:
    """Going by its name alone."""
    return path.endswith(b".log") or split(path)[1] == b"nohup.out"


def is_database(path: bytes) -> bool:
    """Going by its name alone. SQLite's side files do not count."""
    return path.endswith((b".db", b".sqlite", b".sqlite3"))


def is_in_tool_cache(path: bytes) -> bool:
    """For what dev servers and compilers keep among the packages, such as `node_modules/.vite`."""
    for parent, name in pairwise(names(path)):
        if parent == b"node_modules":
            return name.startswith((b".vite", b".cache", b".tmp", b".astro", b".vue-global-types"))
    return False


def is_sqlite(location: bytes) -> bool:
    if not (os.path.isfile(location) and os.access(location, os.R_OK)):
        return False
    with open(location, "rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def sqlite_unit(path: bytes) -> list[bytes]:
    """The database and side files that `path` would be one of, if it were SQLite's. The database is first."""
    if path.endswith(SQLITE_SUFFIXES):
        path = path.rpartition(b"-")[0]
    return [path, *(path + suffix for suffix in SQLITE_SUFFIXES)]
