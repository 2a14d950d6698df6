"""Programs that a method runs for the user, such as the command of `run`, `fork.setup` or a diff tool."""

import errno
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.errors import CkptError

if TYPE_CHECKING:
    from subprocess import Popen


class CannotRunError(CkptError):
    """A program could not be started. `status` is what a shell would exit with."""

    def __init__(self, program: str, error: OSError) -> None:
        hints = ["for a pipeline or a shell's own command: git ckpt run -- sh -c '...'"] if " " in program else []
        super().__init__(f"cannot run '{program}': {error.strerror}", *hints)
        self.status = 127 if isinstance(error, FileNotFoundError) else 126


class Child(NamedTuple):
    words: Sequence[str]
    directory: str | None = None
    environment: Mapping[str, str] | None = None
    before_exec: Callable[[], None] | None = None  # is called in the new process
    output: int | None = None  # the descriptor for all that it prints; by default it shares ours
    announcement: str | None = None  # for a runner to show first, if the user did not name the program

    def start(self, stdout: int | None = None) -> "Popen[bytes]":
        """Raises `CannotRunError`. `stdout` applies if the child has no `output`."""
        from subprocess import Popen

        from git_ckpt.platform.observation import children_observed

        @children_observed()
        def start(words: Sequence[str]) -> "Popen[bytes]":
            return Popen(
                words,
                cwd=self.directory,
                env=self.environment,
                stdout=self.output or stdout,
                stderr=self.output,
                close_fds=False,
                preexec_fn=self.before_exec,
            )

        try:
            return start(self.words)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise CannotRunError(self.words[0], error) from None
        return start(["/bin/sh", "-c", 'exec "$0" "$@"', *self.words])  # a script without a #! line


class Exit(NamedTuple):
    status: int  # as a shell reports it: 128 plus the number, if a signal ended the child
    interrupted_by: int | None = None  # the first signal that we got while it ran


# Starts a child and waits for it. The command line's runner also passes signals on.
Runner = Callable[[Child], Exit]


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def run_and_wait(child: Child) -> Exit:
    """The default runner. Like `subprocess.run`, it kills the child if the wait is interrupted."""
    with child.start() as process:
        try:
            return Exit(shell_status(process.wait()))
        except BaseException:
            process.kill()
            raise
