"""Makes `fixture/` with the release, which it builds from history.

    PYTHONPATH=tests .venv/bin/python tests/release/make_fixture.py [--surface]

With `--surface` it leaves the store alone, and only records again how the release answers tours.py.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import claude_turn
import faults
import release_build
import tours
from released_store import BUILT_IN, FIXTURE, Store, state_of, with_postgresql_stand_in
from support import Project, isolated_environment, stop_daemons

# gc must not expire the fixture as it ages.
PRIVATE_SETTINGS = '[gc]\nmax_days = 36500\n[hooks]\ndeadline = 60\n[scope]\nlarge_file = "1 KiB"\n'
COMMITTED_SETTINGS = """
[[state]]
name = "db"
preset = "sqlite"
path = "../data/app.db"

[[state]]
name = "queue"
capture = "cat ../data/queue"
restore = "cat > ../data/queue"

[compensate]
push = "touch ../data/compensated"
"""
LISTINGS = ("log --all", "list", "task list", "task log login", "effects start", "trust --show")


class History:
    """Notes what each checkpoint must hold, by looking at the workspace as the checkpoint is taken."""

    def __init__(self, store):
        self.store = store
        self.moments = {}

    def note(self, label, project, checkpoint):
        self.moments[label] = {"in": project.root.name, "checkpoint": str(checkpoint), "state": state_of(project)}

    def save(self, project, name, *options):
        project.ckpt("save", name, *options)
        self.note(name, project, name)
        self.moments[name]["outside"] = self.store.outside_states()

    def run(self, project, label, script):
        self.note(label, project, project.run(script)["id"])

    def note_newest(self, label, project):
        self.note(label, project, project.json("log", "-n", "1")[0]["id"])


def create(store, name):
    project = Project.create(store.directory / name, "--template=").populate()
    project.configure(PRIVATE_SETTINGS)
    return project


def nest(project):
    nested = Project.create(project / "vendor/lib", "--template=")
    nested.write("lib.py", "one\n")
    nested.commit("one")
    return nested


def change_outside_states(store, statement, queue):
    with closing(sqlite3.connect(store.directory / "data/app.db")) as db:
        db.executescript(statement)
    (store.directory / "data/queue").write_text(queue)


def begin_project(store):
    """A workspace with each kind of path, and trusted settings."""
    project = create(store, "project")
    project.write(".ckpt.toml", COMMITTED_SETTINGS)
    project.write("run.sh", "#!/bin/sh\n", 0o755)
    project.commit("settings")
    project.git("init", "--quiet", "--bare", "--template=", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")

    project.write("staged", "staged\n")
    project.git("add", "staged")
    project.write("staged", "staged, then edited\r\n")
    project.write("planned", "intent to add\n")
    project.git("add", "--intent-to-add", "planned")
    project.write(b"odd \xff\nname", "odd\n", 0o600)
    project.write("large.bin", bytes(range(256)) * 8)  # over scope.large_file
    project.write("build/huge", bytes(4_200_000))  # too large for one of the vault's packs
    (project / "empty").mkdir()
    (project / "link").symlink_to("src/app.py")
    nest(project)

    (store.directory / "data").mkdir()
    change_outside_states(store, "CREATE TABLE users (name); INSERT INTO users VALUES ('first')", "first\n")
    project.ckpt("trust")
    project.write(".claude/settings.local.json", '{"model": "mine"}\n')
    project.ckpt("install", "claude")
    return project


def work_in_project(store, history):
    project = begin_project(store)
    history.save(project, "start", "-m", "before the work")
    history.run(project, "removed", "rm -r node_modules large.bin link build; echo KEY=second > .env; chmod 600 .env")
    history.run(project, "nested", "echo two > vendor/lib/lib.py")
    history.run(project, "committed", "echo more >> src/app.py; git add src; git commit -qm more")
    change_outside_states(store, "ALTER TABLE users ADD email; INSERT INTO users VALUES ('second', '')", "second\n")
    project.write("notes.txt", "an outside edit\n")
    history.save(project, "middle")
    history.run(project, "pushed", "git push -q origin main~1:refs/heads/main")

    handoff = ("--goal", "Log in", "--decision", "Cookies", "--next", "Log out", "--artifact", "src/app.py")
    project.ckpt("task", "save", "login", *handoff, "--check", "test -f README.md")
    project.ckpt("task", "verify", "login")

    def send(payload):
        project.ckpt("hook", "claude", stdin=json.dumps(payload))

    transcript = store.directory / "transcripts/conversation-1.jsonl"
    claude_turn.play(project, transcript, "tidy up", "rm src/util.py .env; echo new > src/new.py", send)
    history.note_newest("agent", project)
    history.save(project, "after-agent")

    client, session = project.json("init", "--client")["client"], ("--session", str(os.getpid()))
    project.call(*client, "begin", *session, stdin="mv README.md README")
    project.call("mv", "README.md", "README")
    project.call(*client, "end", *session, "--status", "0")
    history.note_newest("typed", project)

    history.run(project, "redone", "echo redone > notes.txt")
    project.ckpt("undo")
    project.ckpt("redo")
    history.run(project, "undone", "rm -r src")
    project.ckpt("undo")

    # Only the store has the conversation now, as when the agent has cleared its old ones.
    text = transcript.read_text()
    transcript.unlink()
    return text


def work_in_linked_worktree(store, history):
    store.project.git("worktree", "add", "--quiet", "../linked")
    linked = store["linked"]
    linked.write(".env", "KEY=linked\n")
    history.save(linked, "side")
    history.run(linked, "side-removed", "rm -r .env src")


def move_a_nested_head(store):
    """Returns the state before the move."""
    project = create(store, "nesting")
    nested = nest(project)
    project.ckpt("save", "one")
    state = state_of(project)
    nested.commit("two")
    project.ckpt("save", "two")
    return state


def save_during_a_conflict(store):
    """Returns the state. The save also includes a file beyond the workspace."""
    project = create(store, "merging")
    project.configure(PRIVATE_SETTINGS + 'include = ["../data/queue"]\n')
    for side in ("theirs", "ours"):
        project.git("switch", "--quiet", "--create", side, "main")
        project.write("README.md", f"{side}\n")
        project.commit(side)
    project.git("merge", "theirs", status=1)
    project.ckpt("save", "conflict")
    return state_of(project)


def interrupt_a_restore(store, library):
    """Kills a restore when it has changed some of the files. Returns the states on either side of it."""
    project = create(store, "interrupted")
    project.ckpt("save", "goal")
    goal = state_of(project)
    project.run("echo KEY=second > .env; rm -r node_modules README.md; echo more >> src/app.py; git add src; touch new")
    origin = state_of(project)
    done, _ = faults.run(library, project, ("restore", "goal"), "kill", on="interrupted/node_modules")
    assert done.returncode < 0 and state_of(project)["files"] not in (goal["files"], origin["files"])
    return {"goal": goal, "origin": origin}


def capture_postgresql(store):
    programs = store["stand-in"]
    programs.write("dump.sql", "CREATE TABLE users (name text);\nCOPY users (name) FROM stdin;\nb\na\n\\.\n")
    programs.write("pg_dump", '#!/bin/sh\ncat "${0%/*}/dump.sql"\n', 0o755)
    programs.write("psql", "#!/bin/sh\nexit 1\n", 0o755)
    project = create(store, "postgresql")
    state = '[[state]]\nname = "db"\npreset = "postgresql"\nurl = "postgresql://app@db.invalid:5432/shop"\n'
    project.configure(PRIVATE_SETTINGS + state)
    project.ckpt("save", "dumped", env=with_postgresql_stand_in(store))


def make_store():
    store = Store(BUILT_IN)
    history = History(store)
    transcript = work_in_project(store, history)
    work_in_linked_worktree(store, history)
    capture_postgresql(store)
    listings = {
        name: {line: json.loads(store[name].ckpt(*line.split(), "--json").stdout) for line in lines}
        for name, lines in (("project", LISTINGS), ("linked", LISTINGS[:2]))
    }
    expected = {
        "moments": history.moments,
        "transcript": transcript,
        "nesting": move_a_nested_head(store),
        "merging": save_during_a_conflict(store),
        "interrupted": interrupt_a_restore(store, faults.build(BUILT_IN)),
        "listings": listings,
        "refs": store.project.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/ckpt").splitlines(),
    }
    write("expected", expected)
    # The POSIX format keeps the nanoseconds of each mtime.
    names = [
        "project",
        "linked",
        "remote.git",
        "data",
        "transcripts",
        "nesting",
        "merging",
        "interrupted",
        "postgresql",
        "stand-in",
    ]
    options = ("--format=posix", "--sort=name", "--owner=0", "--group=0", "--numeric-owner")
    subprocess.run(["tar", "-czf", FIXTURE / "store.tar.gz", *options, "-C", BUILT_IN, *names], check=True)


def record_surface(venv):
    answers = {}
    for name in tours.TOURS:
        directory = Path(tempfile.mkdtemp(dir=BUILT_IN))
        isolate(directory / "home", venv)
        answers[name] = list(tours.take(name, Store.unpack(directory)))
    flags = tours.flags_in_help(Project(BUILT_IN))
    assert not (untried := tours.untried(flags)), f"no tour tries {untried}"
    program = "from git_ckpt.settings import SETTINGS; print(*SETTINGS)"
    settings = Project(BUILT_IN).call(venv / "bin/python", "-c", program).stdout.split()
    write("surface", {"flags": flags, "settings": settings, "tours": answers})


def write(name, document):
    (FIXTURE / f"{name}.json").write_text(json.dumps(document, indent=1) + "\n")


def isolate(home, venv):
    environment = isolated_environment(home)
    os.environ.clear()
    os.environ.update(environment, PATH=f"{venv}/bin{os.pathsep}{environment['PATH']}")


def main():
    os.umask(0o022)
    FIXTURE.mkdir(exist_ok=True)
    BUILT_IN.mkdir(mode=0o700)
    try:
        venv = BUILT_IN / "venv"
        release_build.install(release_build.wheel_of_release(BUILT_IN), venv)
        if "--surface" not in sys.argv:
            isolate(BUILT_IN / "home", venv)
            os.environ["GIT_CKPT_DAEMON"] = "0"
            make_store()
        record_surface(venv)
    finally:
        stop_daemons(BUILT_IN)
        shutil.rmtree(BUILT_IN)


if __name__ == "__main__":
    main()
