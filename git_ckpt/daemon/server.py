"""The daemon's loop. It serves requests in order, handles events between them, and ends when it is idle."""

import os
import select
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from git_ckpt.hook_service import HookService
from git_ckpt.ipc import control, messages
from git_ckpt.platform import files, installation, sockets

_TIDY_AFTER = 5.0  # seconds of quiet
_TIDY_EVERY = 500  # requests, if it is never quiet
_TIDY_POLL = 0.05  # seconds between looks at whether the last tidying has ended
_EVENT_PAUSE = 0.02  # seconds; lets a busy writer's events gather, and the kernel merge them
_CHECK_EVERY = 300.0  # seconds, for the reasons to end that raise no event
_CLIENT_TIMEOUT = 1.0


def serve_connection(service: HookService, connection: socket.socket) -> str:
    """Answers one request, and returns its verb."""
    verb, is_answered = "", False

    def send(reply: messages.Fields) -> None:
        nonlocal is_answered
        if not is_answered:
            is_answered = True
            with suppress(OSError):
                connection.sendall(messages.encode(reply))

    with connection, suppress(OSError):
        connection.settimeout(_CLIENT_TIMEOUT)
        if sockets.peer_uid(connection) not in (os.geteuid(), 0):  # `sudo git ckpt` waits for end hooks too
            return verb
        try:
            request = messages.read(connection.recv)
            verb = request.get("verb", "")
            reply = service.answer(request, send)
        except messages.ProtocolError as error:
            reply = {"error": error.message}
        send(reply)
    return verb


class Server:
    def __init__(self, service: HookService, root: str, listener: socket.socket) -> None:
        self._service = service
        self._listener = listener
        self._socket_path = f"{service.side_dir}/{control.SOCKET}"
        self._places = [self._socket_path, root]
        self._inodes = self._find_inodes()
        self._installation = installation.identity()

    def run(self) -> None:
        try:
            self._loop()
        finally:
            self._service.stop_tidying()
            if not self._is_orphaned():
                os.unlink(self._socket_path)
                while self._has_request():  # from hooks that connected before the socket went
                    self._serve_next()
                if not self._is_replaced():  # otherwise the next daemon or command publishes our checkpoints
                    self._service.tidy(only_publishing=True)
            self._service.close()

    def _loop(self) -> None:
        service = self._service
        last_request = time.monotonic()
        untidied = 0  # requests since the last tidying
        while not self._is_orphaned():
            quiet_limit = min(_TIDY_AFTER, service.idle_seconds) if untidied else service.idle_seconds
            time_left = last_request + quiet_limit - time.monotonic()
            ready = self._wait(min(time_left, _CHECK_EVERY), [*service.change_fds, *service.owner_fds])
            if self._is_replaced():
                return
            if self._listener.fileno() in ready:
                verb = self._serve_next()
                if verb == "stop":
                    return
                if verb != "status":
                    last_request = time.monotonic()
                    untidied += 1
                    service.follow_owners()
                is_overdue = untidied >= _TIDY_EVERY
                if verb in ("end", "agent", "editor") and service.start_tidying(only_if_urgent=not is_overdue):
                    untidied = 1 if is_overdue else untidied
            elif set(ready).intersection(service.owner_fds):
                service.follow_owners()
                untidied += 1
            elif time.monotonic() - last_request >= quiet_limit:
                if service.is_tidying:
                    self._wait(_TIDY_POLL)
                elif untidied:
                    service.start_tidying()
                    untidied = 0
                elif service.is_needed:
                    last_request = time.monotonic()
                else:
                    return
            elif ready:
                service.note_changes()
                self._wait(_EVENT_PAUSE)

    def _wait(self, seconds: float, other_fds: Sequence[int] = ()) -> list[int]:
        """Waits for a request or for another descriptor, and returns those that are readable."""
        return select.select([self._listener.fileno(), *other_fds], [], [], max(seconds, 0))[0]

    def _has_request(self) -> bool:
        return bool(self._wait(0))

    def _serve_next(self) -> str:
        return serve_connection(self._service, self._listener.accept()[0])

    def _find_inodes(self) -> list[files.Signature]:
        return [files.signature(place)[:1] for place in self._places]

    def _is_orphaned(self) -> bool:
        """Whether the workspace or our socket has been removed or moved."""
        return not all(self._inodes) or self._find_inodes() != self._inodes

    def _is_replaced(self) -> bool:
        """Whether git ckpt was upgraded or removed. A module that we imported from now on might not fit the rest."""
        return installation.identity() != self._installation
