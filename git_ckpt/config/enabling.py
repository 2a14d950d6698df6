"""Whether hooks act in a repository. These are plain files, because the hook client goes by them too."""

import os
from contextlib import suppress

from git_ckpt.config import loader
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files


def _everywhere() -> str:
    return f"{loader.user_directory()}/enabled"


def is_home(repo: Repository) -> bool:
    return repo.root == os.path.realpath(os.path.expanduser("~"))


def enabled_since(repo: Repository) -> float | None:
    """Since when hooks have been on without a break. None if they are off."""
    markers = [f"{repo.store_dir}/enabled"]
    if not (os.path.exists(f"{repo.store_dir}/disabled") or is_home(repo)):
        markers.append(_everywhere())
    for marker in markers:
        with suppress(OSError):
            return os.stat(marker).st_mtime
    return None


def set_enabled(repo: Repository, is_on: bool) -> None:
    wanted, unwanted = ("enabled", "disabled") if is_on else ("disabled", "enabled")
    _create(f"{repo.store_dir}/{wanted}")
    files.remove_if_present(f"{repo.store_dir}/{unwanted}")


def set_enabled_everywhere(is_on: bool) -> None:
    """For each repository that has not been enabled or disabled by itself."""
    if is_on:
        _create(_everywhere())
    else:
        files.remove_if_present(_everywhere())


def _create(marker: str) -> None:
    os.makedirs(os.path.dirname(marker), 0o700, exist_ok=True)
    os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))
    directory = os.path.dirname(marker)
    files.sync_all([marker, directory, os.path.dirname(directory)])
