"""Changes files outside the workspace as planned, relative to directory descriptors and never through a symlink."""

import os
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.journal.outside_files import Version
from git_ckpt.outside import versions
from git_ckpt.outside.zones import SKIPPED_NAMES
from git_ckpt.platform import files, ownership
from git_ckpt.platform.ownership import Attributes
from git_ckpt.restore.outside_plan import Step
from git_ckpt.restore.report import Gap
from git_ckpt.store.hashes import measure
from git_ckpt.store.vault import Vault

_TEMPORARY = paths.TEMPORARY + b"-outside"
_NO_FOLLOWING = os.O_NOFOLLOW | os.O_NONBLOCK


class _ChangedError(Exception):
    """The file is not as it was saved."""


def hold(step: Step) -> int:
    """A descriptor of a hard-linked file in the workspace. It still reaches that file once its name is replaced."""
    with versions.parent_of(step.path) as (directory, name):
        return os.open(name, os.O_RDONLY | _NO_FOLLOWING, dir_fd=directory)


class OutsideApplier:
    """`held` has a descriptor from `hold` for each step in the workspace."""

    def __init__(self, vault: Vault, held: dict[bytes, int]) -> None:
        self._vault = vault
        self._held = held
        self._rewritten: set[tuple[int, int]] = set()
        self.gaps: dict[bytes, Gap] = {}

    def run(self, steps: Sequence[Step]) -> dict[bytes, Version | None]:
        """The steps are sorted by path. Returns each path that is as wanted afterwards, as it reads back."""
        self._each(self._open_up, [step for step in steps if versions.is_directory(step.now)])
        self._each(self._remove, [step for step in reversed(steps) if _is_in_the_way(step)])
        self._each(self._put, [step for step in steps if step.want])
        self._each(self._close_up, [step for step in reversed(steps) if versions.is_directory(step.want)])
        found: dict[bytes, Version | None] = {}
        self._each(lambda step: found.update({step.path: self._read_back(step)}), steps)
        return found

    def _each(self, action: Callable[[Step], None], steps: Sequence[Step]) -> None:
        for step in steps:
            try:
                if step.path not in self.gaps:
                    action(step)
            except _ChangedError:
                self.gaps[step.path] = Gap("changed", step.path, "it changed during the restore", step.origin)
            except OSError as error:
                self.gaps[step.path] = Gap("denied", step.path, f"it cannot be put back: {error.strerror}", step.origin)

    def _open_up(self, step: Step) -> None:
        if step.now and step.now.mode & stat.S_IRWXU != stat.S_IRWXU and step.now.uid == os.geteuid():
            _require(step.path, step.now)
            with versions.parent_of(step.path) as (directory, name):
                os.chmod(name, stat.S_IMODE(step.now.mode) | stat.S_IRWXU, dir_fd=directory)

    def _close_up(self, step: Step) -> None:
        assert step.want
        with versions.parent_of(step.path) as (directory, name):
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
        try:
            _set_metadata(fd, step.want, with_time=step.now is None)
        finally:
            os.close(fd)

    def _remove(self, step: Step) -> None:
        with versions.parent_of(step.path) as (directory, name):
            if versions.is_directory(step.now):
                for cache in SKIPPED_NAMES:
                    if versions.is_directory(versions.look(path := paths.join(step.path, os.fsencode(cache)))):
                        shutil.rmtree(path)
                os.rmdir(name, dir_fd=directory)
            else:
                _require(step.path, step.now)
                os.unlink(name, dir_fd=directory)

    def _put(self, step: Step) -> None:
        assert step.want
        if step.path in self._held:
            self._rewrite_held(step, self._held[step.path])
            return
        with versions.parent_of(step.path) as (directory, name):
            if versions.is_directory(step.want):
                if not versions.is_directory(step.now):
                    os.mkdir(name, 0o700, dir_fd=directory)
            elif step.is_in_place:
                self._rewrite(step, lambda flags: os.open(name, flags | _NO_FOLLOWING, dir_fd=directory))
            else:
                self._replace(step, step.want, directory, name)

    def _replace(self, step: Step, want: Version, directory: int, name: bytes) -> None:
        _unlink_temporary(directory)
        try:
            if stat.S_ISLNK(want.mode):
                os.symlink(self._vault.read(bytes.fromhex(want.hash)), _TEMPORARY, dir_fd=directory)
                ownership.give_owner(directory, _TEMPORARY, Attributes(want.uid, want.gid))
            else:
                fd = os.open(_TEMPORARY, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
                try:
                    self._write(fd, want)
                    # An old time on a file that was there all along could make stale build outputs look fresh.
                    _set_metadata(fd, want, with_time=step.now is None)
                finally:
                    os.close(fd)
            _require(step.path, None if _is_in_the_way(step) else step.now)
            os.rename(_TEMPORARY, name, src_dir_fd=directory, dst_dir_fd=directory)
        finally:
            _unlink_temporary(directory)

    def _write(self, fd: int, version: Version) -> None:
        for chunk in self._vault.chunks(bytes.fromhex(version.hash)):
            files.write_all(fd, chunk)

    def _rewrite(self, step: Step, opener: Callable[[int], int]) -> None:
        now, want = step.now, step.want
        assert now and want
        if now.identity in self._rewritten:  # through another of its names
            return
        with open(opener(os.O_RDONLY), "rb", buffering=0) as file:
            status = versions.version_of(os.fstat(file.fileno()))
            content = measure(iter(lambda: file.read(files.CHUNK), b""))[0].hex()
            if (status.identity, status.mode, content) != (now.identity, now.mode, now.hash):
                raise _ChangedError
            if now.hash != want.hash:
                if not now.mode & stat.S_IWUSR:
                    os.fchmod(file.fileno(), stat.S_IMODE(now.mode) | stat.S_IWUSR)
                with open(opener(os.O_WRONLY), "wb", buffering=0) as writable:
                    if not os.path.sameopenfile(file.fileno(), writable.fileno()):
                        raise _ChangedError
                    self._write(writable.fileno(), want)
                    writable.truncate()
            _set_metadata(file.fileno(), want, with_time=False)
        self._rewritten.add(now.identity)

    def _rewrite_held(self, step: Step, fd: int) -> None:
        """The workspace's restore has given the name a new file. If that is the same, the two are linked again."""
        source = f"/proc/self/fd/{fd}"  # only the observer finds such files, so this is Linux
        self._rewrite(step, lambda flags: os.open(source, flags))
        found = versions.look(step.path)
        is_parted = found and step.now and found.identity != step.now.identity and os.fstat(fd).st_nlink
        if found and is_parted and versions.is_same_content(versions.hashed(step.path, found), step.want):
            with versions.parent_of(step.path) as (directory, name):
                _unlink_temporary(directory)
                os.link(source, _TEMPORARY, dst_dir_fd=directory, follow_symlinks=True)
                os.rename(_TEMPORARY, name, src_dir_fd=directory, dst_dir_fd=directory)

    def _read_back(self, step: Step) -> Version | None:
        found = versions.look(step.path)
        found = found and versions.hashed(step.path, found)
        if not versions.is_same_content(found, step.want):
            raise _ChangedError
        return found


def _is_in_the_way(step: Step) -> bool:
    """Whether what is there must go first. A file or a symlink is replaced by another in one step."""
    if step.now is None:
        return False
    return step.want is None or versions.is_directory(step.now) != versions.is_directory(step.want)


def _require(path: bytes, expected: Version | None) -> None:
    found = versions.look(path)
    if found and expected and found.signature == expected.signature:
        return
    if not versions.is_same_content(found and versions.hashed(path, found), expected):
        raise _ChangedError


def _unlink_temporary(directory: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_TEMPORARY, dir_fd=directory)


def _set_metadata(fd: int, want: Version, *, with_time: bool) -> None:
    xattrs = {key: bytes.fromhex(value) for key, value in want.xattrs.items()}
    ownership.give_exactly(fd, Attributes(want.uid, want.gid, xattrs))
    if os.fstat(fd).st_mode != want.mode:
        os.fchmod(fd, stat.S_IMODE(want.mode))
    if with_time:
        os.utime(fd, ns=(want.mtime_ns, want.mtime_ns))
