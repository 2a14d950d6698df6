"""Whether hooks act in a repository. These are plain files, because the hook client goes by them too."""

import os
from contextlib import suppress

from git_ckpt.config import loader
from git_ckpt.git import shadow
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


def _consent_of_root(repo: Repository) -> str | None:
    """The file with which root turns its hooks on in another user's repository, as in a container. Not under sudo.

    That user's settings can name commands, so it is kept where that user cannot make it.
    """
    if os.geteuid() != 0 or os.stat(repo.git_dir).st_uid == 0 or "SUDO_UID" in os.environ:
        return None
    return f"{loader.user_directory()}/enabled-as-root/{shadow.hash_of_path(repo.common_dir)}"


def is_for_this_user(repo: Repository) -> bool:
    """Whether the hook client would act for us. Under sudo, the hooks that count are the owner's."""
    if consent := _consent_of_root(repo):
        return os.path.exists(consent)
    return os.geteuid() in (0, os.stat(repo.git_dir).st_uid)


def set_enabled(repo: Repository, is_on: bool) -> None:
    wanted, unwanted = ("enabled", "disabled") if is_on else ("disabled", "enabled")
    _create(f"{repo.store_dir}/{wanted}")
    files.remove_if_present(f"{repo.store_dir}/{unwanted}")
    if consent := _consent_of_root(repo):
        (_create if is_on else files.remove_if_present)(consent)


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
