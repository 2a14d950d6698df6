"""The one place that runs git.

Our git starts no hook, fsmonitor, signer or lazy fetch, and ignores the variables that would point it
at another repository or index. Ctrl-C does not reach it, and so never leaves one of git's lock files behind.
Its input and output are files in memory, so it can work while we do.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, BinaryIO

from git_ckpt.errors import CkptError
from git_ckpt.platform.spawning import kill, nameless_file, spawn

if TYPE_CHECKING:
    import subprocess

_QUIET_CONFIG = (
    f"core.hooksPath={os.devnull}",
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "core.fsmonitor=",
    "core.splitIndex=false",
    "splitIndex.sharedIndexExpire=never",
    "protocol.allow=never",
    "gc.auto=0",
    "maintenance.auto=false",
    # A mapped pack counts as our memory.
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
    """An error that has, as hints, what the user's git said."""
    lines = (line.strip().removeprefix("fatal: ").removeprefix("error: ") for line in os.fsdecode(stderr).splitlines())
    return CkptError(what, *[line for line in lines if line and not line.startswith("hint:")][-10:])


def configured(*settings: str) -> list[str]:
    """The options that give git some settings for one run."""
    return [word for setting in settings for word in ("-c", setting)]


def clean_environment() -> dict[str, str]:
    """This process's environment, less whatever would redirect git."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name.startswith(_KEPT)}


class Running:
    """A git command that has been started."""

    def __init__(self, arguments: Sequence[str], pid: int, output: BinaryIO, errors: BinaryIO) -> None:
        self._arguments = arguments
        self._pid = pid
        self._output = output
        self._errors = errors

    def finish(self, accept: Sequence[int] = (0,)) -> bytes:
        """Waits for its output. An exit status outside `accept` is a GitError."""
        with self._output, self._errors:
            if os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]) not in accept:
                self._errors.seek(0)
                raise GitError(self._arguments, self._errors.read())
            self._output.seek(0)
            return self._output.read()


class Dialogue:
    """A git command that answers one request after another."""

    def __init__(self, pid: int, requests: int, answers: int) -> None:
        self._pid = pid
        self.requests = open(requests, "wb", buffering=0)  # noqa: SIM115
        self.answers = open(answers, "rb")  # noqa: SIM115

    def close(self) -> None:
        kill(self._pid)
        self.requests.close()
        self.answers.close()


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

    def _spawn(self, arguments: Sequence[str], fds: Sequence[int], env: Mapping[str, str] | None = None) -> int:
        words = ["git", "-C", self._directory, *configured(*_QUIET_CONFIG), *arguments]
        if not os.path.isdir(self._directory):
            raise CkptError(f"'{self._directory}' is gone")
        try:
            return spawn(words, fds, {**self._environment, **(env or {})})
        except FileNotFoundError:
            raise CkptError("git is not on PATH") from None

    def start(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, keep_open: Sequence[int] = ()
    ) -> Running:
        output, errors = nameless_file(), nameless_file()
        with nameless_file() as given:
            given.write(stdin)
            given.seek(0)
            pid = self._spawn(arguments, [given.fileno(), output.fileno(), errors.fileno(), *keep_open], env)
        return Running(arguments, pid, output, errors)

    def converse(self, *arguments: str) -> Dialogue:
        (asked, requests), (answers, answering) = os.pipe(), os.pipe()
        with open(asked, "rb"), open(answering, "wb"), open(os.devnull, "wb") as null:
            return Dialogue(self._spawn(arguments, [asked, answering, null.fileno()]), requests, answers)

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
    ) -> "subprocess.CompletedProcess[bytes]":
        """Runs git as the user would, with their identity, hooks, filters, signer and credentials."""
        import subprocess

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
