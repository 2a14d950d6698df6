"""Names that mean something whatever the settings say."""

import os
import re
from stat import S_ISDIR, S_ISLNK
from typing import TypeVar

from git_ckpt import paths
from git_ckpt.store.items import Reason

T = TypeVar("T")

_CACHES = frozenset({b"__pycache__", b".mypy_cache", b".pytest_cache", b".ruff_cache"})
# Packages ship directories with these names, and editors' state, so inside node_modules those are content.
_PROJECT_CACHES = frozenset({b".next", b".turbo", b".parcel-cache"})
_CARGO_MARKS = (b"CACHEDIR.TAG", b".rustc_info.json", b"debug", b"release")
_EDITOR_STATE = rb"(?s)\..+\.sw[m-px]|\.#.+|#.+#|\.DS_Store"

# Spellings of ".git" on NTFS and HFS+, which `git fsck` rejects in a tree.
_LIKE_GIT = rb"(?is)(?:.*\\)?(?:\.git|git~1)[. ]*(?:[:\\].*)?"
_HFS_IGNORED = rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf"
_TILDE, _BACKSLASH = b"~\\"
_NEVER_DIRECTORIES = (b".gitmodules", b".gitattributes")
_NEVER_LINKS = (*_NEVER_DIRECTORIES, b".gitignore", b".mailmap")


def may_be_special(name: bytes) -> bool:
    """A quick test that passes each name of a file that means something here or to a restore, and a few more."""
    return name[0] in b".#" or _TILDE in name or _BACKSLASH in name or not name.isascii() or name == b"workspace.xml"


def only_ordinary(files: dict[bytes, T]) -> dict[bytes, T]:
    """Those files whose names cannot be special. In most directories, one look at all the names shows that."""
    names = b"/".join([b"", *files])
    if names.isascii() and not any(map(names.__contains__, (b"/.", b"/#", b"~", b"\\", b"/workspace.xml"))):
        return files
    return {name: each for name, each in files.items() if not may_be_special(name)}


def exists(root_fd: int, path: bytes) -> bool:
    return os.access(path, os.F_OK, dir_fd=root_fd)


def skip_reason(root_fd: int, directory: bytes, name: bytes, is_directory: bool) -> Reason | None:
    if not is_directory:
        is_ide_state = name == b"workspace.xml" and directory.endswith(b".idea")
        is_state = is_ide_state or (name[0] in b".#" and re.fullmatch(_EDITOR_STATE, name))
        return Reason.EDITOR if is_state and b"node_modules" not in directory.split(b"/") else None
    above = directory.split(b"/")
    is_cache = (
        name in _CACHES
        or (name in _PROJECT_CACHES and b"node_modules" not in above)
        or (name == b".cache" and above[-1] == b"node_modules")
        or (
            name == b"target"
            and exists(root_fd, paths.join(directory, b"Cargo.toml"))
            and any(exists(root_fd, paths.join(directory, b"target/" + mark)) for mark in _CARGO_MARKS)
        )
    )
    return Reason.CACHE if is_cache else None


def is_reserved(name: bytes, mode: int) -> bool:
    """Whether git would refuse this name in a tree, for a path of this type."""
    if not name.isascii():
        name = re.sub(_HFS_IGNORED, b"", name)
    name = name.lower()
    if name in (_NEVER_LINKS if S_ISLNK(mode) else _NEVER_DIRECTORIES if S_ISDIR(mode) else ()):
        return True
    return b"git" in name and bool(re.fullmatch(_LIKE_GIT, name))
