"""`python -m git_ckpt.daemon serve|once ROOT`, as the hook client starts it.

Descriptor 3 is a listening socket, or for `once` a single connection. Descriptor 4 holds the daemon's lock.
Standard error is daemon.log. The daemon itself starts `tidy ROOT`, which has neither descriptor.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress

from git_ckpt.daemon.server import Server, serve_connection
from git_ckpt.errors import CkptError
from git_ckpt.hook_service import HookService, tidy_for_daemon
from git_ckpt.ipc import messages
from git_ckpt.platform import processes

_SOCKET_FD, _LOCK_FD = 3, 4


def main(mode: str, root: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if mode == "tidy":
        tidy_for_daemon(root, sys.stderr.write)
        return
    for fd in (_SOCKET_FD, _LOCK_FD):
        os.set_inheritable(fd, False)
    processes.keep_exit_statuses()
    # A pause to collect cycles would be a hook's. Imported modules need no collecting, and the rest seldom does.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

    inherited = socket.socket(fileno=_SOCKET_FD)
    try:
        service = HookService(root, watch=mode == "serve", log=sys.stderr.write)
    except CkptError as error:
        with suppress(OSError, CkptError):
            _refuse(inherited.accept()[0] if mode == "serve" else inherited, error)
        return

    if mode == "serve":
        Server(service, root, inherited).run()
    else:
        serve_connection(service, inherited)
        service.tidy()
        service.close()


def _refuse(connection: socket.socket, error: CkptError) -> None:
    """Tells the hook that started us why we cannot serve it."""
    escaped = ascii(error.message)[1:-1]
    with connection:
        messages.read(connection.recv)
        connection.sendall(messages.encode({"error": escaped}))


main(*sys.argv[1:])
