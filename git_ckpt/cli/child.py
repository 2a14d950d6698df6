"""Runs a user's command in the foreground, as a shell would."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from git_ckpt import api
from git_ckpt.api.children import shell_status
from git_ckpt.cli.console import Console, escape


def in_foreground(console: Console, child: api.Child) -> api.Exit:
    """The command line's runner. We outlive the child, whatever signal comes, to take the checkpoint after it."""
    console.finish()
    if child.announcement and not console.is_quiet:
        console.write(f"{escape(child.announcement)}\n", 2)
    process = None
    received: list[int] = []
    too_early: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)

    def forward(number: int, _: object) -> None:
        received.append(number)
        if process:
            process.send_signal(number)
        else:
            too_early.append(number)

    # The terminal sends Ctrl-C and Ctrl-\ to the command as well. The others are aimed at us alone.
    handlers = {signal.SIGINT: note, signal.SIGQUIT: note, signal.SIGTERM: forward, signal.SIGHUP: forward}
    wanted = {number: handler for number, handler in handlers.items() if signal.getsignal(number) != signal.SIG_IGN}
    previous = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    try:
        process = child.start(stdout=2 if console.wants_json else None)  # stdout is then for the document alone
        for number in too_early:
            process.send_signal(number)
        status = shell_status(process.wait())
    except api.CannotRunError as error:
        console.complain(error)
        status = error.status
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return api.Exit(status, received[0] if received else None)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Being told to end is like Ctrl-C, so that whatever is half made is taken away."""
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
