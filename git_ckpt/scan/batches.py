"""Reads small files in batches, so that one call of the C core, made without the GIL, serves many files."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, starmap

from git_ckpt.platform.native import ffi, lib
from git_ckpt.scan.table import STAT, Stat

MOST_FILES = 256
_MOST_BYTES = 512 << 10  # a batch this size stays in the processor's cache until it is hashed
_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def split(sizes: Iterable[int]) -> Iterator[slice]:
    """Cuts a list of files with these sizes into batches. A large file gets a batch to itself."""
    offsets, start = [0, *accumulate(sizes)], 0
    while start < len(offsets) - 1:
        fitting = bisect_right(offsets, offsets[start] + _MOST_BYTES, start) - 1 - start
        end = start + min(max(fitting, 1), MOST_FILES)
        yield slice(start, end)
        start = end


def read(root_fd: int, paths: Sequence[bytes], stats: Sequence[Stat]) -> list[memoryview | None]:
    """Each file's content. None for a link, and for a file that cannot be read or no longer has its stat."""
    offsets = [0, *accumulate([stat.size for stat in stats])]
    buffer, errors = _uncleared("char[]", offsets[-1]), ffi.new("int[]", len(paths))
    expected = ffi.from_buffer("ckpt_stat[]", b"".join(starmap(STAT.pack, stats)))
    lib.ckpt_read_files(root_fd, b"\0".join(paths), expected, len(paths), buffer, errors)
    view = memoryview(ffi.buffer(buffer))
    return [None if error else view[start:end] for error, start, end in zip(errors, offsets, offsets[1:], strict=False)]
