"""Deletes the temporary files and locks that killed processes of ours left behind."""

import os
import time
from contextlib import suppress
from glob import escape, glob

from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository, git_directories, own_directories
from git_ckpt.ipc import sides
from git_ckpt.platform import files
from git_ckpt.store.store import Store

_LOCK_SECONDS = 1  # git itself waits a tenth of this for the lock on a ref


def remove_all(repo: Repository, store: Store) -> None:
    """Call it while the store is `alone`, outside a transaction."""
    store.vault.remove_strays()
    store.presence.forget_absent()
    for own_dir in own_directories(repo.common_dir):
        sides.remove_unused(own_dir)
    remove_temporaries(repo.common_dir)


def remove_temporaries(common_dir: str) -> None:
    """Those in the git directories. They are only written under a lock, so while we are alone none is in use."""
    for temporary in glob(f"{escape(common_dir)}/objects/tmp_obj_ckpt*"):
        files.remove_if_present(temporary)
    for directory in git_directories(common_dir):
        with suppress(OSError):
            if os.path.samefile(f"{directory}/index.lock", f"{directory}/ckpt-index"):
                os.unlink(f"{directory}/index.lock")
        for name in ("ckpt-index", "ckpt-index.lock", "ckpt/table.new", "ckpt/id.new", "ckpt/draft"):
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(f"{directory}/{name}")
    _remove_stale_locks(common_dir)


def _remove_stale_locks(common_dir: str) -> None:
    """A git of ours that was killed leaves a lock on our ref, which would fail the user's `git gc`.

    The user's git takes such locks too, but only briefly, so we wait and see which stay.
    """
    locks = {}
    for top in (f"{common_dir}/{NAMESPACE}", f"{common_dir}/logs/{NAMESPACE}"):
        for path in glob(f"{escape(top)}**/*.lock", recursive=True):
            locks[path] = files.signature(path)
    if locks:
        time.sleep(_LOCK_SECONDS)
    for path, signature in locks.items():
        if files.signature(path) == signature:
            files.remove_if_present(path)
