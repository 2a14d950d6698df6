"""The daemon and its client as the command line sees them."""

import fcntl
import os
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

from git_ckpt.config.loader import Config
from git_ckpt.config.settings import ACTORS
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import git_directories, ours_in
from git_ckpt.platform import files
from git_ckpt.worktree import Worktree

# Messages between the hook client and the daemon: a magic, a length, then `key=value` fields ending in NUL.

MOST_BYTES = 16 << 20
_MAGIC = b"CKH1"
_HEADER = struct.Struct("=4sI")


class ProtocolError(CkptError):
    """What arrived is no message."""


def encode(fields: Mapping[str, str]) -> bytes:
    body = b"".join(os.fsencode(f"{key}={value}").replace(b"\0", b"") + b"\0" for key, value in fields.items())
    return _HEADER.pack(_MAGIC, len(body)) + body


def read(receive: Callable[[int], bytes]) -> Mapping[str, str]:
    magic, size = _HEADER.unpack(_exactly(receive, _HEADER.size))
    if magic != _MAGIC:
        raise ProtocolError("the message is not in this release's format")
    if size > MOST_BYTES:
        raise ProtocolError(f"the message is over the limit of {MOST_BYTES:,} bytes")
    pairs = (field.partition("=") for field in os.fsdecode(_exactly(receive, size)).split("\0")[:-1])
    return {key: value for key, _, value in pairs}


def _exactly(receive: Callable[[int], bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := receive(size - len(data))):
            raise ProtocolError("the message was cut short")
        data += chunk
    return bytes(data)


SOCKET, LOCK = "socket", "daemon.lock"


def write_hook_settings(worktree: Worktree, config: Config) -> None:
    """Leaves the few settings that the client needs where it can read them without parsing TOML."""
    settings = {"deadline": round(config["hooks.deadline"] * 1000), "required": int(config["hooks.required"])}
    settings |= {f"gate_{actor}": int(config.is_gated(actor)) for actor in ACTORS}
    content, path = (
        "".join(f"{key}={value}\n" for key, value in settings.items()).encode(),
        f"{worktree.own_dir}/hook-settings",
    )
    with suppress(OSError):
        if files.read_if_present(path) != content:
            files.replace(path, content, durable=False)


def ask(own_dir: str, verb: str, timeout: float = 10) -> Mapping[str, str] | None:
    """The daemon's answer, which comes after it has served all earlier hooks. None if none comes."""
    if not os.path.exists(f"{own_dir}/{SOCKET}"):
        return None
    import _socket  # `socket` would cost every command some milliseconds

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    directory = os.open(own_dir, os.O_RDONLY)
    try:
        connection.settimeout(timeout)
        # A socket's address is short.
        connection.connect(f"/proc/self/fd/{directory}/{SOCKET}" if sys.platform == "linux" else f"{own_dir}/{SOCKET}")
        connection.sendall(encode({"verb": verb}))
        return read(connection.recv)
    except (OSError, ProtocolError):
        return None
    finally:
        connection.close()
        os.close(directory)


def stop(own_dir: str) -> int | None:
    """Stops the daemon and waits until it has gone. Returns its pid, if there was one.

    It publishes what it holds first, so the caller must not hold the repository's lock.
    """
    answer = ask(own_dir, "stop", timeout=120)
    if answer is None:
        return None
    with suppress(FileNotFoundError), open(f"{own_dir}/{LOCK}", "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    return int(answer["pid"]) if "pid" in answer else None


def stop_all(common_dir: str) -> None:
    """Stops the daemon of each worktree of a repository."""
    for git_dir in git_directories(common_dir):
        stop(ours_in(git_dir))
