"""How a `[[state]]` is read and written. `Driver` runs the user's own commands, and the presets extend it."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from blake3 import blake3

from git_ckpt.effects.command import Environment
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import Capture
from git_ckpt.journal.redact import MASK, redact
from git_ckpt.platform import files
from git_ckpt.store.hashes import measure
from git_ckpt.workspace import Workspace

Table = Mapping[str, str]  # one `[[state]]`

_COMMANDS = ("fingerprint", "capture", "restore")
_POSTGRESQL = ("postgresql", "postgres")
_LONGEST_ERROR = 300  # characters of what a failed command printed
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_SHELLS_OWN_VARIABLES = ("HOME", "OLDPWD", "PATH", "PWD", "SHELL", "TMPDIR", "USER")


class StateError(CkptError):
    """A state cannot be read or written. The message holds no secret, and may be journaled."""


def driver_for(ws: Workspace, table: Table, environment: Environment) -> "Driver":
    preset = table.get("preset")
    if preset and any(key in table for key in _COMMANDS):
        raise StateError("it has both a preset and commands of its own")
    if preset in _POSTGRESQL:
        from git_ckpt.resources.postgresql import PostgreSQL

        return PostgreSQL(ws, table, environment)
    if preset == "sqlite":
        from git_ckpt.resources.sqlite import SQLite

        return SQLite(ws, table, environment)
    if preset:
        raise StateError(f"there is no preset '{preset}', only 'postgresql' and 'sqlite'")
    if ("capture" in table) != ("restore" in table) or not ("capture" in table or "fingerprint" in table):
        raise StateError("it needs a preset, a 'fingerprint', or both 'capture' and 'restore'")
    return Driver(ws, table, environment)


def _hash_of_file(path: str) -> str:
    return measure(files.chunks(path))[0].hex()


def _variables_named(table: Table, keys: Sequence[str]) -> set[str]:
    return {name for key in keys for name in _VARIABLE.findall(table.get(key, ""))}.difference(_SHELLS_OWN_VARIABLES)


def is_used_by(table: Table, variable: str) -> bool:
    """Whether an environment variable may say where the state is, or how to log in to it."""
    if table.get("preset") in _POSTGRESQL and variable.startswith("PG"):
        return True
    return variable in _variables_named(table, ("url", "path", *_COMMANDS))


def _expanded(text: str, environment: Environment) -> str:
    """Replaces each `${NAME}`, and a `$NAME` that is the whole text."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not environment.get(name):
            raise StateError(f"the variable {name} is not set")
        return environment[name]

    return re.sub(r"\$\{(\w+)\}|\A\$(\w+)\Z", value, text)


class Driver:
    """One state, as it is reached from one environment. Use it under the worktree's lock."""

    stored_name = "Driver"  # hashed into each capture's identity, so it must never change
    is_preset = False  # if so, captures with one fingerprint can stand in for each other

    def __init__(self, ws: Workspace, table: Table, environment: Environment) -> None:
        self._ws = ws
        self._table = table
        self._environment = environment
        self._url = _expanded(table.get("url", ""), environment)
        path = os.path.expanduser(_expanded(table.get("path", ""), environment))
        self.path = os.path.realpath(os.path.join(ws.repo.root, path)) if path else ""
        self._secrets = re.findall(r"://[^:/@]*:(.+)@", self._url)
        for name, value in environment.items():
            if is_used_by(table, name) and MASK in redact(f"{name}={value}"):
                self._secrets.insert(0, value)
        self.timeout = max(ws.config["scope.max_seconds"], 1)
        self.can_capture = self.is_preset or "capture" in table

    def _place(self) -> Sequence[str]:
        """Where the state is, without any password."""
        return redact(self._url), self.path

    def _hash(self, parts: Sequence[str]) -> str:
        return blake3(os.fsencode("\0".join([self.stored_name, *parts]))).hexdigest(8)

    @property
    def identity(self) -> str:
        """A hash of where the state is, so that one database's capture is never put into another."""
        names = _variables_named(self._table, ("fingerprint", "capture"))
        if not names:
            return self._hash(self._place())
        values = (redact(f"{name}={self._environment[name]}") for name in sorted(names) if name in self._environment)
        return self._hash([*self._place(), " ".join(values)])

    def is_source_of(self, capture: Capture) -> bool:
        # The first release left the commands' variables out of the identity.
        return capture.identity in (self.identity, self._hash(self._place()))

    @contextmanager
    def scratch(self, name: str = "capture") -> Iterator[str]:
        """The path for a temporary file. It is always the same, so the next use removes what a killed process left."""
        path = f"{self._ws.worktree.own_dir}/state-{name}"
        files.remove_if_present(path)
        try:
            yield path
        finally:
            files.remove_if_present(path)

    def fingerprint(self) -> str:
        """A value that changes whenever the state does."""
        with self.scratch("fingerprint") as path:
            if "fingerprint" not in self._table:
                return self.capture(path)
            self._shell("fingerprint", stdout=path)
            return _hash_of_file(path)

    def capture(self, path: str) -> str:
        """Writes the state to a new file, and returns its fingerprint."""
        self._shell("capture", stdout=path)
        return self.fingerprint() if "fingerprint" in self._table else _hash_of_file(path)

    def restore(self, path: str) -> None:
        """Loads a capture from a temporary file, which it may alter."""
        self._shell("restore", stdin=path)

    def reads_back(self, captured: str, found: str) -> bool:
        """Whether a restored state's fingerprint is the one to expect."""
        return captured == found

    def _shell(self, key: str, stdin: str = os.devnull, stdout: str = os.devnull) -> None:
        variables = {"CKPT_STATE": self._table["name"], "CKPT_STATE_URL": self._url, "CKPT_STATE_PATH": self.path}
        self._run(f"its {key} command", ["sh", "-c", self._table[key]], variables, stdin, stdout)

    def _run(
        self,
        what: str,
        words: Sequence[str],
        variables: Mapping[str, str],
        stdin: str = os.devnull,
        stdout: str = os.devnull,
        keep_open: Sequence[int] = (),
    ) -> None:
        """Runs a program in the workspace's root. `what` names it in errors; `stdin` and `stdout` are paths."""
        with ExitStack() as stack:
            errors = stack.enter_context(tempfile.TemporaryFile())
            streams = stack.enter_context(open(stdin, "rb")), stack.enter_context(open(stdout, "wb"))
            try:
                process = subprocess.Popen(
                    words,
                    cwd=self._ws.repo.root,
                    env={**self._environment, **variables},
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=errors,
                    pass_fds=keep_open,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise StateError(f"cannot run {what}: {getattr(error, 'strerror', error)}") from None
            try:
                status = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise StateError(f"{what} did not finish within scope.max_seconds") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if status:
                errors.seek(0)
                printed = self._without_secrets(errors.read(1 << 16).decode(errors="replace"))
                failure = f"{what} exited with {status}"
                raise StateError(f"{failure}: {printed}" if printed else failure)

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, MASK)
        return " ".join(redact(text, self._ws.config["journal.redact"]).split())[:_LONGEST_ERROR]
