"""Makes files in the spare the same as the repository's, by hard links where it can, and skips what has not changed.

A copy gets its source's mtime, and so does a directory once it is complete. That stamp is all that is remembered.
"""

import errno
import os
import stat
import time
from collections.abc import Callable

from git_ckpt.platform import files

_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS)
_DRAFT = "~draft"  # no ref, object or pack has a tilde in its name
_FINE_TICK, _COARSE_TICK = 20_000_000, 2 * 10**9  # nanoseconds within which two changes can get the same mtime
_OVERLAP = 256  # bytes that are compared, to tell a file that has grown from one that was rewritten


def stamp(target: str, source: os.stat_result) -> None:
    """Notes that `target` is up to date, unless the source is so new that its next change might keep its mtime."""
    tick = _FINE_TICK if source.st_mtime_ns % 10**9 else _COARSE_TICK
    when = source.st_mtime_ns if abs(time.time_ns() - source.st_mtime_ns) > tick else 0
    os.utime(target, ns=(when, when), follow_symlinks=False)


def has_stamp(target: str, source: os.stat_result) -> bool:
    try:
        found = os.lstat(target)
    except FileNotFoundError:
        return False
    is_same_size = stat.S_ISDIR(source.st_mode) or (found.st_size, found.st_mode) == (source.st_size, source.st_mode)
    return is_same_size and found.st_mtime_ns == source.st_mtime_ns


def _draft_for(target: str) -> str:
    draft = f"{os.path.dirname(target)}/{_DRAFT}"
    files.remove_if_present(draft)
    return draft


def link(source: str, target: str) -> bool:
    """Makes `target` another name of `source`. Returns False where the file system cannot."""
    try:
        try:
            os.link(source, target)
        except FileExistsError:
            if not os.path.samefile(source, target):
                os.link(source, draft := _draft_for(target))
                os.rename(draft, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def copy(source: str, target: str, *, durable: bool = False) -> None:
    """Copies a file or a symlink in one step."""
    status, draft = os.lstat(source), _draft_for(target)
    try:
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(source), draft)
        else:
            with open(source, "rb") as reader, open(files.copy_of(reader.fileno(), draft), "rb") as made:
                os.fchmod(made.fileno(), stat.S_IMODE(status.st_mode))
                if durable:
                    files.flush(made.fileno())
        stamp(draft, status)
        os.rename(draft, target)
    finally:
        files.remove_if_present(draft)


def link_or_copy(source: str, target: str) -> None:
    """For a file whose name fixes its content."""
    if not link(source, target) and not os.path.exists(target):
        copy(source, target, durable=True)


def link_or_extend(source: str, target: str, size: int | None = None) -> None:
    """For a file that is appended to. Only its first `size` bytes count, if that is given."""
    if not link(source, target):
        extend(source, target, size)


def _begins_with(source_fd: int, copy_fd: int) -> bool:
    end = os.fstat(copy_fd).st_size
    start = max(end - _OVERLAP, 0)
    return os.pread(source_fd, end - start, start) == os.pread(copy_fd, end - start, start)


def has_only_grown(source: str, target: str) -> bool:
    """Whether a file is its copy, or its copy with more at the end."""
    try:
        with open(source, "rb") as original, open(target, "rb") as copied:
            return _begins_with(original.fileno(), copied.fileno())
    except FileNotFoundError:
        return False


def extend(source: str, target: str, size: int | None = None) -> None:
    """Appends to a copy what its source has gained. A link to the source is replaced by a copy."""
    with open(source, "rb") as reader, open(os.open(target, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as writer:
        size = os.fstat(reader.fileno()).st_size if size is None else size
        done = os.fstat(writer.fileno()).st_size
        if os.path.sameopenfile(reader.fileno(), writer.fileno()) or not _begins_with(reader.fileno(), writer.fileno()):
            copy(source, target)
            return
        writer.seek(done)
        while done < size and (chunk := os.pread(reader.fileno(), min(size - done, files.CHUNK), done)):
            done += writer.write(chunk)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path)
    else:
        files.remove_if_present(path)


def copy_tree(source: str, target: str, is_immutable: Callable[[str], bool]) -> None:
    """Gives `target` the files that it lacks. Those whose paths below `source` are immutable may be linked."""
    for directory, subdirectories, names in os.walk(source):
        inside = directory[len(source) :]
        os.makedirs(target + inside, exist_ok=True)
        links = [name for name in subdirectories if os.path.islink(f"{directory}/{name}")]
        for name in (*sorted(names, reverse=True), *links):  # a pack before its index
            path = f"{inside}/{name}"
            if name == _DRAFT or os.path.lexists(target + path):
                continue
            if name in links or not (is_immutable(path) and link(source + path, target + path)):
                copy(source + path, target + path)
