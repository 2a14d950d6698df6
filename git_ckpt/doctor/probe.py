"""An enabled scratch repository to fire hooks in, with the user's own environment."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from git_ckpt.capture.checkpoint import take
from git_ckpt.config import enabling
from git_ckpt.git.process import Git, clean_environment
from git_ckpt.git.repository import Repository, discover
from git_ckpt.ipc import control
from git_ckpt.journal.entries import Entry, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

TIMEOUT = 20  # seconds
_ANNOUNCEMENT_SECONDS = 10
_SETTINGS = f'[hooks]\ndeadline = {TIMEOUT}\n[gate]\nshell = "off"\nagents = "off"\n[scope]\ninclude = []\n'
_SETTINGS += "[spare]\nenabled = false\n"  # it would outlive the scratch repository by two weeks


class Probe:
    def __init__(self, repo: Repository, store: Store, journal: Journal) -> None:
        self._store = store
        self._journal = journal
        self._count = 0
        self.root = repo.root
        self.own_dir = repo.own_dir
        self.environment = {**clean_environment(), "PWD": self.root}

    def new_file(self) -> str:
        """A path that does not exist yet."""
        self._count += 1
        return f"{self.root}/probe{self._count}"

    def fire(self, words: Sequence[str], stdin: str) -> str:
        """Runs a hook, and returns its complaint if it has one."""
        try:
            done = subprocess.run(
                words, cwd=self.root, env=self.environment, input=stdin.encode(), capture_output=True, timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            return f"it did not end in {TIMEOUT} seconds"
        except OSError as error:
            return f"'{words[0]}': {error.strerror}"
        first_line = os.fsdecode(done.stderr).strip().partition("\n")[0]
        return first_line or (f"exit {done.returncode}" if done.returncode else "")

    def was_journaled(self, file: str) -> bool:
        """Whether a hook took the checkpoints around the making of a file."""
        control.ask(self.own_dir, "status")  # an end hook returns before its entry is journaled
        return any(each.hooked and each.ended and not each.missed for each in self._candidates(file))

    def was_announced(self, file: str) -> bool:
        """Whether an editor's announcement of a file arrives. The editor does not wait for that, so we have to."""
        deadline = time.monotonic() + _ANNOUNCEMENT_SECONDS
        while not any(isinstance(each, OutsideEntry) and each.editor for each in self._candidates(file)):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def _candidates(self, file: str) -> list[Entry]:
        path = os.fsencode(os.path.basename(file))
        with self._store.locked():
            ids = [each.entry for each in self._journal.changes.mentioning(path) if path in each.paths]
            return list(self._journal.get_many(ids).values())


@contextmanager
def scratch() -> Iterator[Probe]:
    with tempfile.TemporaryDirectory(prefix="git-ckpt-doctor-", ignore_cleanup_errors=True) as directory:
        Git(directory, {}).run("init", "--quiet", "--template=")
        with Workspace(discover(directory, obey_environment=False), lenient=True) as ws:
            with open(f"{ws.store.directory}/config.toml", "w", encoding="utf-8") as file:
                file.write(_SETTINGS)
            enabling.set_enabled(ws.repo, True)
            control.write_hook_settings(ws.worktree, ws.config)
            take(ws)
            try:
                yield Probe(ws.repo, ws.store, ws.journal)
            finally:
                control.stop(ws.worktree.own_dir)
