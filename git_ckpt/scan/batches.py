"""Small files go to the C core and come from it in batches, so that Python takes its lock once for many."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, starmap

from git_ckpt.platform.native import ffi, lib
from git_ckpt.scan.table import STAT, Stat

MOST_FILES = 256
_MOST_BYTES = 512 << 10  # it stays in the processor's cache from being read to being hashed
_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def split(sizes: Iterable[int]) -> Iterator[slice]:
    """Cuts a run of files into batches. A large file is one by itself."""
    offsets, start = [0, *accumulate(sizes)], 0
    while start < len(offsets) - 1:
        fitting = bisect_right(offsets, offsets[start] + _MOST_BYTES, start) - 1 - start
        end = start + min(max(fitting, 1), MOST_FILES)
        yield slice(start, end)
        start = end


def packed(stats: Iterable[Stat]) -> bytes:
    return b"".join(starmap(STAT.pack, stats))


def read(root_fd: int, paths: Sequence[bytes], stats: bytes) -> list[memoryview | None]:
    """Each file's content. None for a link, and for a file that cannot be read or is not as `stats` has it."""
    offsets = [0, *accumulate([size for _, size, _, _, _, _ in STAT.iter_unpack(stats)])]
    buffer, errors = _uncleared("char[]", offsets[-1]), ffi.new("int[]", len(paths))
    lib.ckpt_read_files(root_fd, b"\0".join(paths), ffi.from_buffer("ckpt_stat[]", stats), len(paths), buffer, errors)
    view = memoryview(ffi.buffer(buffer))
    return [None if error else view[start:end] for error, start, end in zip(errors, offsets, offsets[1:], strict=False)]
