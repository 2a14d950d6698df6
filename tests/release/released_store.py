"""Unpacks what the release stored into a test's directory, and reads its state without the code under test."""

import hashlib
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from blake3 import blake3
from support import Project

FIXTURE = Path(__file__).parent / "fixture"
BUILT_IN = Path("/tmp/git-ckpt-release")


def recorded(name):
    return json.loads((FIXTURE / f"{name}.json").read_text())


def files_of(project):
    """Each path's type and mode, and the hash of its content."""
    return {
        path: mode if content is None else f"{mode} {hashlib.sha256(content).hexdigest()[:20]}"
        for path, (mode, content) in sorted(project.snapshot().items())
    }


def state_of(project):
    return {
        "files": files_of(project),
        "head": project.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split(),
        "index": project.git("ls-files", "--stage", "-v").splitlines(),
    }


class Store:
    """The fixture's repositories in one directory. make_fixture.py says what happened in each."""

    def __init__(self, directory):
        self.directory = directory.resolve()
        self.project = self["project"]

    def __getitem__(self, name):
        return Project(self.directory / name)

    @classmethod
    def unpack(cls, directory):
        store = cls(directory)
        subprocess.run(["tar", "-xpf", FIXTURE / "store.tar.gz", "--no-same-owner", "-C", directory], check=True)
        store._relocate()
        return store

    def outside_states(self):
        """What the SQLite database and the file behind the custom `[[state]]` hold."""
        with closing(sqlite3.connect(self.directory / "data/app.db")) as db:
            return {"db": list(db.iterdump()), "queue": (self.directory / "data/queue").read_text()}

    def moved(self, text):
        """The text as the release would have written it in this directory."""
        text = text.replace(_sqlite_identity(BUILT_IN), _sqlite_identity(self.directory))
        return text.replace(str(BUILT_IN), str(self.directory))

    def _relocate(self):
        for name in ("linked/.git", "project/.git/worktrees/linked/gitdir"):
            link = self.directory / name
            link.write_text(self.moved(link.read_text()))
        for journal in self.directory.glob("*/.git/ckpt/journal.db"):
            with closing(sqlite3.connect(journal)) as db, db:
                db.create_function("moved", 1, self.moved)
                db.execute("UPDATE entries SET details = moved(details)")
                db.execute("UPDATE facts SET value = moved(value)")


def _sqlite_identity(directory):
    """A capture goes back only to the place that it came from, which the release names by this hash."""
    return blake3(os.fsencode(f"SQLite\0\0{directory}/data/app.db")).hexdigest(8)


def with_postgresql_stand_in(store):
    """An environment whose `pg_dump` prints a file. A real one's output would differ from version to version."""
    return {"PATH": f"{store.directory}/stand-in{os.pathsep}{os.environ['PATH']}"}
