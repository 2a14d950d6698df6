"""Measures origins in real time: a person edits while a command runs, and then the command is undone.

    python tests/journeys/origins_trial.py [REGEX]

Each scene is played with hooks and the daemon, with hooks alone, and under `run`; and each of those with an editor
that announces its saves and with one that does not. It takes a few minutes, nearly all of them spent waiting.
"""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from hook_client import Session
from support import Project, isolated_environment, stop_daemons

from git_ckpt.platform.installation import client_words

FILES = {
    **{f"src/module{number}.py": f"value = {number}\n" for number in range(12)},
    **{f"old/data{number}.txt": "old\n" for number in range(12)},
    "package.json": json.dumps({"scripts": {"dev": "node tools/app.js", "test": "node tools/slow.js"}}),
    "tools/app.js": """const fs = require('fs'); fs.mkdirSync('build', {recursive: true});
        setInterval(() => fs.appendFileSync('build/app.log', 'tick\\n'), 300);""",
    "tools/slow.js": "setTimeout(() => console.log('passed'), 4000);",
    "tools/rerun.py": """import os, time
seen = None
while True:
    now = [os.stat(f"docs/{name}").st_mtime for name in sorted(os.listdir("docs"))]
    if now != seen:
        seen = now
        print("ran", file=open("results.log", "a"))
    time.sleep(0.1)
""",
    "tools/suite.py": "import time\nfor _ in range(8):\n    time.sleep(0.5)\n",
    "tools/emit.py": """import pathlib, time
out = pathlib.Path("client")
out.mkdir()
for name in "abcdefghijklmnopqrst":
    time.sleep(0.2)
    (out / (name + ".ts")).write_text(name)
""",
    "tools/restyle.py": """import glob, time
for path in sorted(glob.glob("src/*")):
    time.sleep(0.35)
    open(path, "a").write("# restyled\\n")
""",
    "tools/steps.sh": """sleep 1.2; echo one > step1.txt; sleep 1.2; echo two >> src/module0.py
        sleep 1.2; rm old/data0.txt; sleep 1""",
    **{f"docs/page{number}.md": "text\n" for number in range(4)},
}
INSTALLER = """#!/bin/sh
for n in $(seq 35); do mkdir -p node_modules/p$n; echo $n > node_modules/p$n/index.js; sleep 0.1; done
echo lock > pnpm-lock.yaml; sleep 0.7
"""


class Scene(NamedTuple):
    line: str
    is_idle: bool  # it changes no source file
    stopped_after: float = 0  # seconds


SCENES = [
    Scene("sleep 4", True),
    Scene("tail -f README.md", True, 4),
    Scene(f"{sys.executable} -c 'import time; time.sleep(4)'", True),
    Scene("npm run dev", True, 4),
    Scene("node tools/app.js", True, 4),
    Scene("npm test", True),
    Scene(f"{sys.executable} tools/rerun.py", True, 4),
    Scene(f"{sys.executable} tools/suite.py", True),
    Scene("while true; do ls src; sleep 0.3; done", True, 4),
    Scene("sed -i s/value/x/ src/*.py; sleep 4", False),
    Scene("sleep 4; sed -i s/value/x/ src/*.py", False),
    Scene("sleep 2; rm -rf old; sleep 2", False),
    Scene("pnpm install", False),
    Scene("pnpm install", False, 3),
    Scene(f"{sys.executable} tools/emit.py", False),
    Scene(f"{sys.executable} tools/emit.py", False, 3),
    Scene(f"{sys.executable} tools/restyle.py", False),
    Scene("sh tools/steps.sh", False),
    Scene("for n in $(seq 8); do echo $n > part$n.txt; sleep 0.5; done", False),
]
EDITS = {1.0: "docs/page0.md", 1.6: "notes.txt", 2.1: "docs/page1.md", 2.6: ".env"}  # by seconds from the start


def play(project, scene, way, announces):
    """Counts the person's edits and the command's changes, and how many of each the undo took back."""
    for path, text in FILES.items():
        project.write(path, text)
    project.commit()
    environment = {"GIT_CKPT_DAEMON": "1" if way == "daemon" else "0"}
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    before, session = project.snapshot(), Session(project, env=environment)
    words = ["sh", "-c", scene.line]
    if way == "run":
        words = ["git", "ckpt", "run", "--", "sh", "-c", f"echo; {scene.line}"]
    else:
        session.begin(scene.line)
    with subprocess.Popen(
        words, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as child:
        if way == "run":
            child.stdout.readline()
        began = time.monotonic()
        for seconds, path in EDITS.items():
            time.sleep(max(0, began + seconds - time.monotonic()))
            file = project.write(path, "typed by a person\n")
            if announces:
                digest = hashlib.sha256(file.read_bytes()).hexdigest()
                message = json.dumps({"editor": "trial", "event": "saved", "path": str(file), "sha256": digest})
                project.call(*client_words(), "editor", stdin=message, env=environment)
        if scene.stopped_after:
            time.sleep(max(0, began + scene.stopped_after - time.monotonic()))
            os.killpg(child.pid, signal.SIGINT)
        child.communicate()
    if way != "run":
        session.end(scene.line, 130 if scene.stopped_after else child.returncode)
        session.settle()

    after = project.snapshot()
    project.ckpt("undo", status=None)
    now, edited = project.snapshot(), set(EDITS.values())
    changed = {path for path in {*before, *after} - edited if before.get(path) != after.get(path)}
    files = {path for path in changed if not (after.get(path) or before[path])[0].startswith("d")}
    return Counter(
        edits=len(edited),
        edits_lost=sum(now.get(path) != after[path] for path in edited),
        changes=len(files),
        changes_undone=sum(now.get(path) == before.get(path) for path in files),
    )


def main(pattern=""):
    top = Path(tempfile.mkdtemp(prefix="git-ckpt-trial-"))
    environment = isolated_environment(top / "home")
    os.environ.clear()
    os.environ.update(environment, PATH=f"{top}/bin{os.pathsep}{environment['PATH']}")
    Project(top).write("bin/pnpm", INSTALLER, 0o755)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cases = [
        (scene, way, announces)
        for scene in SCENES
        for way in ("daemon", "scan", "run")
        for announces in (False, True)
        if re.search(pattern, f"{way} {scene.line}")
    ]

    def run(number):
        project = Project.create(top / str(number) / "project").populate()
        try:
            return play(project, *cases[number])
        finally:
            stop_daemons(top / str(number))

    totals = defaultdict(Counter)
    with ThreadPoolExecutor(3) as pool:
        for (scene, way, announces), counts in zip(cases, pool.map(run, range(len(cases))), strict=True):
            evidence = "announced" if announces else "timing alone"
            totals[evidence, "idle" if scene.is_idle else "working"].update(counts)
            if counts["edits_lost"] or counts["changes_undone"] < counts["changes"]:
                print(f"{way}, {evidence}: {scene.line}: {dict(counts)}", flush=True)
    shutil.rmtree(top, ignore_errors=True)
    for (evidence, kind), counts in sorted(totals.items()):
        print(
            f"{evidence}, {kind} commands: {counts['edits_lost']} of {counts['edits']} edits taken back,"
            f" and {counts['changes_undone']} of the commands' {counts['changes']} changes"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
