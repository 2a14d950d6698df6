"""How a `[[state]]` is read and written. This one runs the user's own commands; presets build on it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from blake3 import blake3

from git_ckpt.errors import CkptError
from git_ckpt.journal.redact import MASK, redact
from git_ckpt.platform import files
from git_ckpt.store.hashes import measure
from git_ckpt.workspace import Workspace

_COMMANDS = ("fingerprint", "capture", "restore")
_MOST_SAID = 300


class StateError(CkptError):
    """A state cannot be read or written. The message holds no secret, and may be journaled."""


def driver_for(ws: Workspace, table: Mapping[str, str]) -> "Driver":
    preset = table.get("preset")
    if preset and any(key in table for key in _COMMANDS):
        raise StateError("it has both a preset and commands of its own")
    if preset in ("postgresql", "postgres"):
        from git_ckpt.resources.postgresql import PostgreSQL

        return PostgreSQL(ws, table)
    if preset == "sqlite":
        from git_ckpt.resources.sqlite import SQLite

        return SQLite(ws, table)
    if preset:
        raise StateError(f"there is no preset '{preset}', only 'postgresql' and 'sqlite'")
    if ("capture" in table) != ("restore" in table) or not ("capture" in table or "fingerprint" in table):
        raise StateError("it needs a preset, a 'fingerprint', or both 'capture' and 'restore'")
    return Driver(ws, table)


def _hash_of_file(path: str) -> str:
    return measure(files.chunks(path))[0].hex()


def _expanded(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(name := match[1] or match[2])):
            raise StateError(f"the variable {name} is not set")
        return found

    return re.sub(r"\$\{(\w+)\}|\A\$(\w+)\Z", value, text)


class Driver:
    """Use it under the repository's lock."""

    stored_name = "Driver"  # hashed into each capture's identity, so it must never change
    is_preset = False  # if so, captures with one fingerprint can stand in for each other

    def __init__(self, ws: Workspace, table: Mapping[str, str]) -> None:
        self._ws = ws
        self._table = table
        self._url = _expanded(table.get("url", ""))
        path = os.path.expanduser(_expanded(table.get("path", "")))
        self.path = path and os.path.realpath(os.path.join(ws.repo.root, path))
        self._secrets = re.findall(r"://[^:/@]*:(.+)@", self._url)
        self.seconds = max(ws.config["scope.max_seconds"], 1)
        self.can_capture = self.is_preset or "capture" in table

    def _place(self) -> Sequence[str]:
        return redact(self._url), self.path

    @property
    def identity(self) -> str:
        """Says which thing this is, so that one database's capture is never put into another."""
        return blake3(os.fsencode("\0".join([self.stored_name, *self._place()]))).hexdigest(8)

    @contextmanager
    def scratch(self, name: str = "capture") -> Iterator[str]:
        """A private file's name. It is always the same, so that a killed process leaves nothing for long."""
        path = f"{self._ws.worktree.own_dir}/state-{name}"
        files.remove_if_present(path)
        try:
            yield path
        finally:
            files.remove_if_present(path)

    def fingerprint(self) -> str:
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
        import signal
        import subprocess
        import tempfile

        with ExitStack() as stack:
            errors = stack.enter_context(tempfile.TemporaryFile())
            streams = stack.enter_context(open(stdin, "rb")), stack.enter_context(open(stdout, "wb"))
            try:
                process = subprocess.Popen(
                    words,
                    cwd=self._ws.repo.root,
                    env={**os.environ, **variables},
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=errors,
                    pass_fds=keep_open,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise StateError(f"cannot run {what}: {getattr(error, 'strerror', error)}") from None
            try:
                status = process.wait(self.seconds)
            except subprocess.TimeoutExpired:
                raise StateError(f"{what} did not finish within scope.max_seconds") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if status:
                errors.seek(0)
                said = self._without_secrets(errors.read(1 << 16).decode(errors="replace"))
                raise StateError(f"{what} exited with {status}" + f": {said}" * bool(said))

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, MASK)
        return " ".join(redact(text, self._ws.config["journal.redact"]).split())[:_MOST_SAID]
