"""The daemon's loop: requests in the order that they came, events between them, and an end when idle."""

import os
import select
import socket
import struct
import sys
import time
from contextlib import suppress

from git_ckpt.capture.watcher import Watcher
from git_ckpt.daemon.service import Service
from git_ckpt.git.repository import Repository
from git_ckpt.ipc import messages
from git_ckpt.ipc.control import SOCKET
from git_ckpt.ipc.messages import ProtocolError
from git_ckpt.platform import files

_TIDY_AFTER = 5.0  # seconds of quiet
_TIDY_EVERY = 500  # requests, if it is never quiet
_EVENT_PAUSE = 0.02  # lets a busy writer's events gather, and the kernel merge them
_CHECK_EVERY = 300.0  # for being orphaned in a way that raises no event
_CLIENT_TIMEOUT = 1.0


def _peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])
    return int(struct.unpack_from("2I", connection.getsockopt(0, 1, 76))[1])  # LOCAL_PEERCRED


def serve_connection(service: Service, connection: socket.socket) -> str:
    """Answers one request, and returns its verb."""
    verb = ""
    with connection, suppress(OSError):
        connection.settimeout(_CLIENT_TIMEOUT)
        if _peer_uid(connection) != os.geteuid():
            return verb
        try:
            fields = messages.read(connection.recv)
            verb = fields.get("verb", "")
            reply = service.answer(fields)
        except ProtocolError as error:
            reply = {"error": error.message}
        connection.sendall(messages.encode(reply))
    return verb


class Server:
    def __init__(self, repo: Repository, listener: socket.socket) -> None:
        self._listener = listener
        self._socket_path = f"{repo.own_dir}/{SOCKET}"
        self._places = [self._socket_path, repo.root]
        self._inodes = self._find_inodes()
        self._watcher = Watcher(repo.root, repo.own_dir)
        self._service = Service(repo, self._watcher)

    def _find_inodes(self) -> list[files.Signature]:
        return [files.signature(place)[:1] for place in self._places]

    def _is_orphaned(self) -> bool:
        """Whether the workspace, or our place in it, has been removed or moved."""
        return not all(self._inodes) or self._find_inodes() != self._inodes

    def run(self) -> None:
        try:
            self._loop()
        finally:
            if not self._is_orphaned():
                os.unlink(self._socket_path)
                while self._wait(0, for_events=False):  # those that came before it went
                    serve_connection(self._service, self._listener.accept()[0])
                self._service.tidy()
            self._service.close()

    def _wait(self, seconds: float, *, for_events: bool) -> list[int]:
        events = [fd for fd in (self._watcher.fd, *self._service.owners.fds) if for_events and fd is not None]
        return select.select([self._listener.fileno(), *events], [], [], max(seconds, 0))[0]

    def _loop(self) -> None:
        last_request, untidy = time.monotonic(), 0
        while not self._is_orphaned():
            quiet = time.monotonic() - last_request
            limit = min(_TIDY_AFTER, self._service.idle_seconds) if untidy else self._service.idle_seconds
            ready = self._wait(min(limit - quiet, _CHECK_EVERY), for_events=True)
            if self._listener.fileno() in ready:
                verb = serve_connection(self._service, self._listener.accept()[0])
                if verb == "stop":
                    return
                if verb != "status":
                    last_request, untidy = time.monotonic(), untidy + 1
                    self._service.follow_owners()
                if verb in ("end", "agent") and untidy >= _TIDY_EVERY:
                    self._service.tidy()
                    untidy = 0
            elif set(ready).intersection(self._service.owners.fds):
                self._service.follow_owners(some_ended=True)
                untidy += 1
            elif time.monotonic() - last_request >= limit:
                if not untidy:
                    return
                self._service.tidy(is_idle=True, is_wanted=lambda: bool(self._wait(0, for_events=False)))
                untidy = 0
            elif ready:
                self._watcher.drain()
                self._wait(_EVENT_PAUSE, for_events=False)
