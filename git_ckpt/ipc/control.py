"""Controls a worktree's daemon from another process, and keeps the settings file that the hook client reads.

A running daemon holds the lock on `daemon.lock`. The hook client that started it wrote its own identity into that
file, which is how a daemon of another installation, or of an earlier version, is recognised without asking it.

Each side that shares the worktree has a daemon of its own, and never replaces another's.
"""

import fcntl
import os
import sqlite3
import time
from contextlib import closing, suppress

from git_ckpt.config.loader import Config
from git_ckpt.config.settings import ACTORS
from git_ckpt.errors import NewerFormatError
from git_ckpt.git.repository import Repository, own_directories
from git_ckpt.ipc import messages, sides
from git_ckpt.ipc.messages import Fields, ProtocolError
from git_ckpt.platform import files, installation
from git_ckpt.store import connections, database
from git_ckpt.worktree import Worktree

SOCKET = "socket"
LOCK = "daemon.lock"

_STOP_TIMEOUT = 120  # seconds; a daemon first finishes the checkpoint that it is taking
_POLL_SECONDS = 0.002


def _hook_settings(worktree: Worktree) -> str:
    return f"{sides.directory(worktree.own_dir)}/hook-settings"


def has_hook_settings(worktree: Worktree) -> bool:
    return os.path.exists(_hook_settings(worktree))


def write_hook_settings(worktree: Worktree, config: Config) -> None:
    """Leaves the few settings that the client needs where it can read them without parsing TOML."""
    settings = {"deadline": round(config["hooks.deadline"] * 1000), "required": int(config["hooks.required"])}
    settings |= {f"gate_{actor}": int(config.is_gated(actor)) for actor in ACTORS}
    content = "".join(f"{key}={value}\n" for key, value in settings.items()).encode()
    path = _hook_settings(worktree)
    with suppress(OSError):
        if files.read_if_present(path) != content:
            os.makedirs(os.path.dirname(os.path.dirname(path)), 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            files.replace(path, content, durable=False)


def ask(own_dir: str, verb: str, timeout: float = 10) -> Fields | None:
    """The daemon's answer, which comes after it has served all earlier hooks. None if no daemon answers."""
    return _ask(sides.directory(own_dir), verb, timeout)


def _ask(side_dir: str, verb: str, timeout: float = 10) -> Fields | None:
    if not os.path.exists(f"{side_dir}/{SOCKET}"):
        return None
    from git_ckpt.platform import sockets

    try:
        with sockets.connect_in(side_dir, SOCKET, timeout) as connection:
            connection.sendall(messages.encode({"verb": verb}))
            return messages.read(connection.recv)
    except (OSError, ProtocolError):
        return None


def settle(repo: Repository) -> None:
    """Call it before opening a workspace. It waits for end hooks, which return before they are in the journal.

    A daemon of another installation is stopped, because it may not understand what this one stores. The next hook
    starts a new daemon.
    """
    ours, *others = sides.directories(repo.own_dir)
    if _is_from_another_installation(ours):
        _stop(ours)
    else:
        _ask(ours, "status")
    for side_dir in others:  # from an agent's sandbox or under sudo, the user's daemon may be within reach
        _ask(side_dir, "status")
    stop_before_upgrade(repo)


def stop_before_upgrade(repo: Repository) -> None:
    """If opening the journal will upgrade its format, stops the other daemons, which expect the old one."""
    everyone = (side_dir for own_dir in own_directories(repo.common_dir) for side_dir in sides.directories(own_dir))
    ours = sides.directory(repo.own_dir)
    outdated = [side_dir for side_dir in everyone if side_dir != ours and _is_from_another_installation(side_dir)]
    if outdated and _journal_needs_upgrade(repo.store_dir):
        for side_dir in outdated:
            _stop(side_dir)


def _is_from_another_installation(side_dir: str) -> bool:
    """Whether the daemon that was last started here, which may have ended since, is another installation's."""
    with suppress(OSError):
        if started_by := files.read_if_present(f"{side_dir}/{LOCK}"):
            return not started_by.startswith(f"{installation.identity()} ".encode())
    return False


def _journal_needs_upgrade(store_dir: str) -> bool:
    if not os.path.exists(f"{store_dir}/{database.FILE_NAME}"):
        return False
    try:
        with closing(connections.connect(store_dir)) as db:
            return database.version(db) < database.FORMAT
    except (sqlite3.Error, NewerFormatError):  # opening the workspace reports these
        return False


def stop(own_dir: str) -> int | None:
    """Stops the daemon and waits until it has gone. Returns its pid, if there was one. Other sides' are told to stop.

    It publishes what it holds first, so the caller must not hold the worktree's lock.
    """
    pids = [_stop(side_dir) for side_dir in sides.directories(own_dir)]
    return pids[0]


def _stop(side_dir: str) -> int | None:
    socket_path = f"{side_dir}/{SOCKET}"
    its_socket = files.signature(socket_path)
    answer = _ask(side_dir, "stop", _STOP_TIMEOUT)
    if answer is None:
        if its_socket and files.signature(socket_path) == its_socket:
            # It is dead, or in another network namespace. A daemon ends when it finds this file gone.
            with suppress(OSError):
                os.unlink(socket_path)
        return None
    # A hook may start the next daemon before we see the lock free. That one has a new socket.
    while _is_running(side_dir) and files.signature(socket_path) in (its_socket, ()):
        time.sleep(_POLL_SECONDS)
    return int(answer["pid"]) if "pid" in answer else None


def stop_all(common_dir: str) -> None:
    """Stops the daemon of each worktree of a repository."""
    for own_dir in own_directories(common_dir):
        stop(own_dir)


def is_running(own_dir: str) -> bool:
    """Whether a daemon holds its lock, even if it is too busy to answer."""
    return _is_running(sides.directory(own_dir))


def _is_running(side_dir: str) -> bool:
    try:
        with open(f"{side_dir}/{LOCK}", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
