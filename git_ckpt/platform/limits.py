"""Limits that the operating system sets."""

from git_ckpt.platform import files

WATCH_LIMIT = "/proc/sys/fs/inotify/max_user_watches"


def most_watches() -> int | None:
    """How many directories all of a user's programs may watch together. None where there is no inotify."""
    return int(files.read_if_present(WATCH_LIMIT) or 0) or None


def command_to_raise_watches(most: int) -> str:
    return f"sudo sysctl fs.inotify.max_user_watches={most}"
