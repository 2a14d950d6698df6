"""Plays the accidents of accidents.txt, which explains their form, and judges how each one ends."""

import hashlib
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from agent_hooks import Claude
from forked import ForkedProject
from git_view import Viewer, describe_difference, differing
from hook_client import Session
from shells import CTRL_C, enable
from support import Project, snapshot

from git_ckpt.platform.installation import client_words

# On PATH. A program that waits for a line on its input goes on when the script says so, and at no other time.
TOOLS = {
    "hold": "echo waiting; read line",
    "devserver": 'while echo waiting; read x; do echo "$$ $((n += 1))" | tee -a "build/$1.log" > "build/$1.js"; done',
    "start-server": 'echo 8000 > port.txt; sleep 600 > /dev/null 2>&1 & echo $! >> "$HOME/servers"',
    "slow-generator": "for n in 1 2; do echo $n > page$n.html; echo waiting; read line; done; rm b.txt",
    "format": "sed -i 's/^line 2$/formatted/' src/app.py; echo '# formatted' >> src/util.py",
    "tidy-up": "echo tidied > a.txt; : > ../papers/notes.txt; rm -r ../papers/old; echo done > ../papers/report.txt",
    "generate": "for n in 1 2 3; do echo $n > src/made$n.py; done; echo waiting; read line; echo last > src/util.py",
    # git ckpt knows these by the typed line alone, so they need only do to the workspace what the real ones do.
    "cargo": "rm -r target",
    "pytest": "echo waiting; read line; echo $$ > build/report.xml",
    "psql": "echo DROP TABLE",
    "npm": "mkdir -p node_modules/$2; echo $2 | tee node_modules/$2/index.js >> package.json",
}
MIGRATION = "import sqlite3\nsqlite3.connect('db.sqlite3').executescript('alter table users drop column name')\n"

# `side` has commits that nothing else reaches, and conflicts with `main` in README.md.
MORNING = f"""
    printf 'target/\\n*.sqlite3\\n' >> .gitignore; echo '[package]' > Cargo.toml; echo {{}} > package.json
    echo a > a.txt; echo b > b.txt; git add -A; git commit -qm more
    git init -q --bare ../remote.git; git remote add origin ../remote.git; git push -qu origin main
    git switch -qc side; echo side > side.txt; git add -A; git commit -qm 'side adds'
    echo side > README.md; git commit -qam 'side conflicts'
    git switch -q main; echo main > README.md; git commit -qam 'main conflicts'
    git tag -am release v1; git notes add -m reviewed
    for name in oldest middle newest; do echo $name >> b.txt; git stash push -qm $name; done
    printf '#!/bin/sh\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
    mkdir -p build target/debug; echo built > target/debug/app; echo draft > draft.txt
    echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG
    {sys.executable} -c "import sqlite3; sqlite3.connect('db.sqlite3').execute('create table users (id, name)')"
"""
# Files beside the workspace.
PAPERS = "rm -rf ../papers; mkdir -p ../papers/old; cd ../papers; echo notes > notes.txt; echo letter > old/letter.txt"
# Puts all back as it was in the morning, without git ckpt, so that one wrong outcome does not cause the next.
TIDY = """
    rm -rf ../job .git/worktrees .git/rebase-* .git/sequencer .git/BISECT_* .git/hooks .git/info .git/logs/refs/stash
    cp -a ../morning/.git/hooks ../morning/.git/info ../morning/.git/config .git
    git symbolic-ref HEAD refs/heads/main
    git for-each-ref --format='delete %(refname)' | grep -v ' refs/ckpt/' | git update-ref --no-deref --stdin
    git -C ../morning for-each-ref --format='create %(refname) %(objectname)' | grep -v ' refs/ckpt/' |
        git update-ref --stdin
    cp ../morning/.git/logs/refs/stash .git/logs/refs
    git -C ../remote.git update-ref refs/heads/main $(git rev-parse origin/main)
    git reset -q --hard; git clean -qffdx; tar -C ../morning --exclude=.git -c . | tar -xm
"""
# The exit statuses that each outcome allows.
OUTCOMES = {"exact": {0}, "partial": {3}, "stops": {1, 3}, "asks": {1}}


class Line(NamedTuple):
    label: str
    who: str
    verb: str
    text: str
    outcome: str
    taken_back: list


def read_accidents():
    """The lines of each accident, by its title."""
    accidents = {}
    for text in Path(__file__).with_name("accidents.txt").read_text().splitlines():
        if text[:1].isalpha():
            assert text not in accidents
            lines = accidents[text] = []
        elif text.strip() and not text.startswith("#"):
            action, _, result = text[4:].partition(" => ")
            who, verb, *rest = action.split(None, 2)
            outcome, *taken_back = result.split() or [""]
            lines.append(Line(text[:4].strip(), who, verb, "".join(rest).strip(), outcome, taken_back))
    return accidents


class Said(NamedTuple):
    status: int
    text: str


class Person:
    """Someone at a hooked terminal."""

    def __init__(self, terminal):
        self.terminal, self.is_busy = terminal, False

    def types(self, line):
        text = self.terminal.run(line)
        return Said(self.terminal.status, text)

    def starts(self, line):
        self.is_busy = True
        self.terminal.send(f"{line}\r")
        self.terminal.expect("waiting\r")

    def rebuilds(self, _):
        self.starts("")

    def finishes(self, _):
        self.is_busy = False
        self.types("")

    def interrupts(self, _=""):
        self.is_busy = False
        self.terminal.send(CTRL_C)
        self.terminal.prompt()

    def pages(self, path):
        self.is_busy = True
        self.terminal.send(f"less {path}\r")
        self.terminal.expect("END")

    def quits(self, _):
        self.is_busy = False
        self.terminal.send("q")
        self.terminal.prompt()

    def vims(self, path):
        self.terminal.send(f"vim {path}\r")
        self.terminal.expect(r"\d+L, \d+[BC]")
        self.terminal.send("Gotyped in vim\x1b:wq\r")
        self.terminal.prompt()


class _InAnotherProcess(Project):
    def __init__(self, root, pool):
        super().__init__(root)
        self.pool = pool

    def call(self, *words, **options):
        return self.pool.submit(Project(self.root).call, *words, **options).result()


class Agent:
    """One conversation. Its hooks and commands are children of a process of its own, as a real agent's are."""

    def __init__(self, root, pool, name):
        self.claude, self.is_busy = Claude(_InAnotherProcess(root, pool), name), False
        self.claude.send("SessionStart")

    def hears(self, prompt):
        self.is_busy = True
        self.claude.prompt(prompt)

    def writes(self, path):
        self.claude.write(path, "written by the agent\n")

    def runs(self, line):
        with self.claude.calling("Bash", {"command": line}):
            return Script(self.claude.project).runs(line)

    def starts(self, line):
        """A command that is still running. What it has done so far is left to the script's next lines."""
        self.call = self.claude.begin("Bash", {"command": line})

    def finishes(self, _):
        self.claude.end(self.call)

    def stops(self, _=""):
        self.is_busy = False
        self.claude.stop()


class Script:
    """A process that no hook knows of."""

    def __init__(self, project):
        self.project = project

    def runs(self, line):
        done = self.project.call("sh", "-c", line, status=None)
        return Said(done.returncode, done.stdout + done.stderr)

    def checks(self, line):
        self.project.call("sh", "-ec", line)


class Editor:
    def __init__(self, project):
        self.project = project

    def saves(self, path):
        """Adds a last line, and saves as editors do: by renaming a new file over the old one."""
        old = self.project.read(path) if (self.project / path).exists() else ""
        self.project.write(f"{path}.new", f"{old}typed in the editor\n").rename(self.project / path)

    def announces(self, path):
        """Saves, and says so as the plugins do."""
        self.saves(path)
        digest = hashlib.sha256((self.project / path).read_bytes()).hexdigest()
        message = {"editor": "editor", "event": "saved", "path": str(self.project / path), "sha256": digest}
        self.project.call(*client_words(), "editor", stdin=json.dumps(message))

    def thinks(self, _):
        """For longer than a command can run and still have all that changed taken for its own."""
        time.sleep(0.6)

    def deletes(self, path):
        (self.project / path).unlink()


class Watcher:
    """A build tool that was started outside any hooked terminal, and runs all day."""

    def __init__(self, process):
        self.process = process
        process.stdout.readline()

    def rebuilds(self, _=""):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "waiting\n"


class Day(ExitStack):
    def __init__(self, project, open_terminal):
        super().__init__()
        self.project, self.open_terminal = ForkedProject(project.root), open_terminal
        project.write("manage.py", MIGRATION)
        self.project.sh(MORNING)
        enable(self.project)
        self.project.sh("cp -a . ../morning")
        self.viewer = Viewer(self.project)
        self.callback(self._end_servers)
        self.cast = {"editor": Editor(project), "script": Script(project)}
        for name in ("agent", "agent2"):
            pool = self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            self.cast[name] = Agent(project.root, pool, name)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        watcher = self.enter_context(subprocess.Popen(["devserver", "watcher"], cwd=project.root, **pipes))
        self.cast |= {"watcher": Watcher(watcher), "left": Person(open_terminal("bash"))}
        self.cast["right"] = Person(open_terminal("zsh"))

    def _end_servers(self):
        servers = Path.home() / "servers"
        for pid in servers.read_text().split() if servers.exists() else ():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)
        servers.unlink(missing_ok=True)

    def look(self):
        """Waits for the last hook's checkpoint first, as a person's pause would."""
        Session(self.project).settle()
        view = self.viewer.view()
        view |= {("outside", name): found for name, found in snapshot(self.project / "../papers").items()}
        # The file manager's state is never deleted, and so neither is a directory that holds nothing else.
        for kind, name in [key for key in view if key[1].endswith("/.DS_Store")]:
            del view[kind, name]
            directory = os.path.dirname(name)
            if not any(other.startswith(f"{directory}/") for _, other in view):
                del view[kind, directory]
        return view

    def tidy(self):
        for member in self.cast.values():
            if getattr(member, "is_busy", False):
                member.stops() if isinstance(member, Agent) else member.interrupts()
        if new := self.cast.pop("new", None):
            new.terminal.close()
        self._end_servers()
        Session(self.project).settle()
        self.project.sh(TIDY)
        self.project.sh(PAPERS)
        self.cast["watcher"].rebuilds()

    def member(self, who):
        if who == "new" and who not in self.cast:
            self.cast[who] = Person(self.open_terminal("bash"))
        return self.cast[who]


class Accident:
    """Keeps what each line changed. The wanted state is all those changes, less the ones that are taken back."""

    def __init__(self, day):
        self.day, self.changes, self.transcript = day, [], []
        self.start = self.now = day.look()
        self.said = None

    def play(self, line):
        if line.who == "it":
            assert line.verb == "says"
            assert re.search(line.text, self.said.text), f"the report does not say {line.text!r}"
            return
        before = self.now
        self.act(line, self.with_entry_numbers(line.text))
        if line.outcome:
            self.judge(line, before)
        else:
            self.changes.append((line, before, self.now))

    def act(self, line, text):
        self.transcript.append(f"{line.who} {line.verb} {text}")
        self.said = getattr(self.day.member(line.who), line.verb)(text)
        if self.said and "git ckpt" in text:
            self.transcript += [f"    | {each}" for each in self.said.text.splitlines() if each.strip()]
        self.now = self.day.look()

    def with_entry_numbers(self, text):
        """`<x>` stands for the number of the entry that the first line labelled x made."""

        def number(match):
            command = next(line.text for line, _, _ in self.changes if line.label == match[1])
            return str(next(each["id"] for each in self.day.project.json("log") if each["command"] == command))

        return re.sub(r"<([a-z])>", number, text)

    def judge(self, line, before):
        wanted, outcome = self.state_without(line.taken_back), line.outcome
        if outcome == "asks":
            self.expect("asks", before)
            self.act(line, self.right_offer(wanted))
            outcome = "exact"
        self.expect(outcome, wanted)

    def expect(self, outcome, wanted):
        status, text = self.said
        claim = "says Exact, but" if status == 0 else f"exits {status}, and"
        assert self.now == wanted, f"{claim}\n{describe_difference(self.now, wanted)}"
        assert status in OUTCOMES[outcome], f"the state is right, but exit {status} is not '{outcome}'"
        if '> "$HOME/report"' in text:
            text = (Path.home() / "report").read_text()
        assert bool(re.search(r"^Exact", text, re.MULTILINE)) == (status == 0), "the words and the status disagree"
        assert not (lost := self.day.viewer.lost_objects(self.now)), lost

    def right_offer(self, wanted):
        """Of the commands that a refusal names, the one that would change the files that the person means."""
        files = {name for kind, name in differing(self.now, wanted) if kind == "file"}
        for offer in re.findall(r"git ckpt undo \d+(?: --unsure)?", self.said.text):
            plan = json.loads(self.day.project.ckpt(*offer.split()[2:], "--dry-run", "--json", status=None).stdout)
            if {change["path"] for change in plan.get("changes", ())} == files:
                return offer
        raise AssertionError(f"no command that it names would take back just {sorted(files)}")

    def state_without(self, labels):
        assert set(labels) <= {line.label for line, _, _ in self.changes}
        state = dict(self.start)
        for line, before, after in self.changes:
            for key in () if line.label in labels else differing(before, after):
                versions = state.pop(key, None), before.get(key), after.get(key)
                if key[0] == "file" and all(versions) and versions[0] != versions[1]:
                    state[key] = self.merged(*versions)
                elif key in after:
                    state[key] = after[key]
        return state

    def merged(self, ours, base, theirs):
        paths = [Path.home() / name for name in ("ours", "base", "theirs")]
        for path, (_, content) in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(content)
        return theirs[0], self.day.project.call("git", "merge-file", "--stdout", *paths).stdout.encode()
