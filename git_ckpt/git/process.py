"""The one place that runs git.

The git that we run starts no hook, fsmonitor, signer or lazy fetch, and ignores the variables that would point it
at another repository or index. It has a session of its own, so Ctrl-C cannot make it leave a lock file behind.
Its input and output are files rather than pipes, so it never waits for us while we do other work.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, BinaryIO

from git_ckpt.errors import CkptError
from git_ckpt.platform import files, processes

_QUIET_CONFIG = (
    f"core.hooksPath={os.devnull}",
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "core.fsmonitor=",
    "core.splitIndex=false",
    "splitIndex.sharedIndexExpire=never",
    "protocol.allow=never",
    "core.fsyncMethod=fsync",  # on macOS, the default leaves what git syncs in the drive's cache
    "gc.auto=0",
    "maintenance.auto=false",
    # These bound the memory that git uses, in which mapped packs count.
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
    "core.bigFileThreshold=16m",
)

# Every other GIT_* variable is dropped: these only say where git itself and its settings are.
_KEPT = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_ATTR_NOSYSTEM", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CKPT_")

NAME, EMAIL = "git ckpt", "ckpt@localhost"


class GitError(CkptError):
    def __init__(self, arguments: Sequence[str], stderr: bytes) -> None:
        self.stderr = os.fsdecode(stderr).strip()
        command = next(word for word in arguments if word[0] not in "-/" and "=" not in word)
        first_line = self.stderr.partition("\n")[0].removeprefix("fatal: ").removeprefix("error: ")
        super().__init__(f"git {command} failed: {first_line or 'no reason given'}")


def failure(what: str, stderr: bytes) -> CkptError:
    """An error whose hints are the last lines that git printed."""
    lines = (line.strip().removeprefix("fatal: ").removeprefix("error: ") for line in os.fsdecode(stderr).splitlines())
    return CkptError(what, *[line for line in lines if line and not line.startswith("hint:")][-10:])


def configured(*settings: str) -> list[str]:
    """The options that give git some settings for one run."""
    return [word for setting in settings for word in ("-c", setting)]


def clean_environment() -> dict[str, str]:
    """This process's environment, without the variables that would point git elsewhere."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name.startswith(_KEPT)}


class Running:
    """A git command that has been started."""

    def __init__(
        self, arguments: Sequence[str], process: subprocess.Popen[bytes], output: BinaryIO, errors: BinaryIO
    ) -> None:
        self._arguments = arguments
        self._process = process
        self._output = output
        self._errors = errors

    def finish(self, accept: Sequence[int] = (0,)) -> bytes:
        """Waits for its output. An exit status outside `accept` is a GitError."""
        with self._output, self._errors:
            self._wait(accept)
            return self._output.read()

    def lines(self) -> Iterator[bytes]:
        """Like `finish`, for output that may be too long to hold twice. The lines have no newline."""
        with self._output, self._errors:
            self._wait((0,))
            yield from (line[:-1] for line in self._output)

    def cancel(self) -> None:
        """Ends a command that only reads, unless it has finished."""
        with self._process:
            self._process.kill()
        self._output.close()
        self._errors.close()

    def _wait(self, accept: Sequence[int]) -> None:
        if self._process.wait() not in accept:
            self._errors.seek(0)
            raise GitError(self._arguments, self._errors.read())
        self._output.seek(0)


class Dialogue:
    """A git command that answers one request after another."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self.requests = process.stdin
        self.answers = process.stdout

    def close(self) -> None:
        with self._process:  # closes the pipes, and waits
            self._process.kill()


class Git:
    """Runs git in one directory, with extra variables such as `GIT_DIR`."""

    def __init__(self, directory: str, variables: Mapping[str, str]) -> None:
        self._directory = directory
        self._variables = variables
        self._environment = {
            **clean_environment(),
            "LC_ALL": "C",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_COMMITTER_NAME": NAME,
            "GIT_COMMITTER_EMAIL": EMAIL,
            **variables,
        }

    def also_reading(self, objects: str) -> "Git":
        """The same git, which finds objects in another directory too. It writes none that it finds there."""
        name = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
        quoted = '"' + objects.replace("\\", "\\\\").replace('"', '\\"') + '"'  # a colon would divide it
        directories = ":".join(filter(None, (self._environment.get(name), quoted)))
        return Git(self._directory, {**self._variables, name: directories})

    def writing_objects_to(self, objects: str) -> "Git":
        """The same git, with another directory in place of its own objects."""
        return Git(self._directory, {**self._variables, "GIT_OBJECT_DIRECTORY": objects})

    def _spawn(
        self,
        arguments: Sequence[str],
        streams: Sequence[IO[bytes] | int],
        env: Mapping[str, str] | None = None,
        keep_open: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        if not os.path.isdir(self._directory):
            raise CkptError(f"'{self._directory}' is gone")
        if not processes.can_wait_for_children():
            raise CkptError("cannot tell whether git succeeds, because this process ignores SIGCHLD")
        stdin, stdout, stderr = streams
        try:
            return subprocess.Popen(
                ["git", "-C", self._directory, *configured(*_QUIET_CONFIG), *arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env={**self._environment, **(env or {})},
                pass_fds=keep_open,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise CkptError("git is not on PATH") from None

    def start(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, keep_open: Sequence[int] = ()
    ) -> Running:
        """Starts git without waiting for it. It inherits the descriptors in `keep_open`, and so their locks."""
        output, errors = files.nameless_file(), files.nameless_file()
        with files.nameless_file() as given:
            given.write(stdin)
            given.seek(0)
            return Running(arguments, self._spawn(arguments, (given, output, errors), env, keep_open), output, errors)

    def converse(self, *arguments: str) -> Dialogue:
        return Dialogue(self._spawn(arguments, (subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL)))

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        accept: Sequence[int] = (0,),
        keep_open: Sequence[int] = (),
    ) -> bytes:
        return self.start(*arguments, stdin=stdin, env=env, keep_open=keep_open).finish(accept)

    def text(self, *arguments: str, accept: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, accept=accept)).removesuffix("\n")

    def as_user(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs git as the user would, with their identity, hooks, filters, signer and credentials."""
        redirects = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
        inherited = {name: value for name, value in os.environ.items() if name not in redirects}
        return subprocess.run(
            ["git", *arguments],
            cwd=self._directory,
            env={**inherited, **self._variables, **(env or {})},
            input=stdin,
            capture_output=True,
            check=False,
        )


def nul_joined(items: Sequence[bytes]) -> bytes:
    return b"\0".join(items) + b"\0" if items else b""


def nul_split(data: bytes) -> list[bytes]:
    return data.split(b"\0")[:-1]
