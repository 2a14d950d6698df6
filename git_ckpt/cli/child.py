"""Runs a user's command in the foreground, as a shell would."""

import errno
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from git_ckpt.cli.console import Console
from git_ckpt.errors import CkptError

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


def run(
    console: Console,
    words: Sequence[str],
    *,
    directory: str | None = None,
    environment: Mapping[str, str] | None = None,
    before_exec: Callable[[], None] | None = None,
    output: int | None = None,
    signals: list[int] | None = None,
) -> int:
    """Returns its status, or 128 plus the signal that ended it. We outlive it, to take the checkpoint after.

    All that it prints goes to the descriptor `output`, if given. `signals` collects those that we get meanwhile.
    """
    console.finish()
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def note(number: int, _: object) -> None:
        if signals is not None:
            signals.append(number)

    def forward(number: int, _: object) -> None:
        note(number, _)
        if process:
            process.send_signal(number)
        else:
            early.append(number)

    # The terminal sends Ctrl-C and Ctrl-\ to the command as well. The others are aimed at us alone.
    handlers = {
        signal.SIGINT: note,
        signal.SIGQUIT: note,
        signal.SIGTERM: forward,
        signal.SIGHUP: forward,
    }
    wanted = {number: handler for number, handler in handlers.items() if signal.getsignal(number) != signal.SIG_IGN}
    previous = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    try:
        # With --json, stdout is for the document alone.
        stdout = output or (2 if console.wants_json else None)

        def start(line: Sequence[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                line,
                cwd=directory,
                env=environment,
                stdout=stdout,
                stderr=output,
                close_fds=False,
                preexec_fn=before_exec,
            )

        try:
            process = start(words)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            process = start(["/bin/sh", "-c", 'exec "$0" "$@"', *words])  # a script without a #! line
        for number in early:
            process.send_signal(number)
        status = process.wait()
    except OSError as error:
        hints = ["for a pipeline or a shell's own command: git ckpt run -- sh -c '...'"] * (" " in words[0])
        console.complain(CkptError(f"cannot run '{words[0]}': {error.strerror}", *hints))
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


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
