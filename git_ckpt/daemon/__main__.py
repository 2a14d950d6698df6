"""`python -m git_ckpt.daemon serve|once ROOT`, as the hook client starts it.

Descriptor 3 is a listening socket, or for `once` a connection. Descriptor 4 holds the daemon's lock.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress

from git_ckpt.daemon.server import Server, serve_connection
from git_ckpt.daemon.service import Service
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import discover
from git_ckpt.ipc import control, messages

_SOCKET_FD, _LOCK_FD = 3, 4


def main(mode: str, root: str) -> None:
    for fd in (_SOCKET_FD, _LOCK_FD):
        os.set_inheritable(fd, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    given = socket.socket(fileno=_SOCKET_FD)
    try:
        repo = discover(root, obey_environment=False)
        if repo.root != root:
            raise CkptError("git has this repository's worktree somewhere else")
    except CkptError as error:
        with suppress(OSError, CkptError), given if mode == "once" else given.accept()[0] as connection:
            messages.read(connection.recv)
            connection.sendall(messages.encode({"error": ascii(error.message)[1:-1]}))
        return

    control.stop_before_upgrade(repo)
    if mode == "once":
        service = Service(repo, None)
        serve_connection(service, given)
        service.tidy(is_idle=True)
        service.close()
    else:
        Server(repo, given).run()


main(*sys.argv[1:])
