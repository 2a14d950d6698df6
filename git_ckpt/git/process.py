"""The one place that runs git.

Our git starts no hook, fsmonitor, signer or lazy fetch, and ignores the variables that would point it
at another repository or index. It runs in a session of its own, so that Ctrl-C or a kill aimed at us
never leaves one of git's lock files behind.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence

from git_ckpt.errors import CkptError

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


def clean_environment() -> dict[str, str]:
    """This process's environment, less whatever would redirect git."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name.startswith(_KEPT)}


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

    def start(
        self,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        stderr: int = subprocess.PIPE,
        keep_open: Sequence[int] = (),
    ) -> "subprocess.Popen[bytes]":
        command = ["git", *(word for setting in _QUIET_CONFIG for word in ("-c", setting)), *arguments]
        try:
            return subprocess.Popen(
                command,
                cwd=self._directory,
                env={**self._environment, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                pass_fds=keep_open,
            )
        except FileNotFoundError as error:
            missing = "git is not on PATH" if error.filename == "git" else f"'{self._directory}' is gone"
            raise CkptError(missing) from None

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        accept: Sequence[int] = (0,),
        keep_open: Sequence[int] = (),
    ) -> bytes:
        """Returns git's output. An exit status outside `accept` is a GitError."""
        with self.start(*arguments, env=env, keep_open=keep_open) as process:
            output, errors = process.communicate(stdin)
        if process.returncode not in accept:
            raise GitError(arguments, errors)
        return output

    def text(self, *arguments: str, accept: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, accept=accept)).removesuffix("\n")

    def as_user(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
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
