"""Give the repository here a long journal, and the same history as the branch `same`: long_history.py ENTRIES

Each entry rewrites one source file. One in 50 instead changes three places in BLAMED, which has 1,000 lines at first.
Going through hooks would take minutes, so this writes the checkpoints straight into the store, and then publishes them.
"""

import random
import subprocess
import sys
import time
from pathlib import Path

from git_ckpt import api
from git_ckpt.capture.publish import publish
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.scan.reader import blob_id
from git_ckpt.workspace import Workspace

BLAMED = "package0/module0/blamed.c"


def edits(count, lines, others):
    """Each entry's path and content."""
    chance = random.Random(0)
    for number in range(1, count + 1):
        if number % 50:
            yield others[number % len(others)], f"int edit{number};\n".encode() * 8
            continue
        for place in range(3):
            at = chance.randrange(len(lines))
            lines[at : at + 2] = [f"    step({number}, {place}, {each});\n" for each in range(chance.randint(1, 4))]
        yield BLAMED, "".join(lines).encode()


def add_entries(ws, changes):
    store, journal = ws.store, ws.journal
    with store.transaction():
        before = journal.checkpoints.newest()
        state = store.state(before)
        for path, content in changes:
            name, now = path.encode(), time.time()
            oid = blob_id(ws.repo.hasher, content).ljust(32, b"\0")
            item = store.manifests.lookup(state.manifest, name)
            item = item._replace(size=len(content), hash=store.vault.put(content), oid=oid)
            state = state._replace(manifest=store.manifests.patch(state.manifest, {name: item}))
            after = journal.checkpoints.add(state.store(store.vault))
            entry = CommandEntry(command=f"edit {path}", began=now, ended=now, exit=0, before=before.id, after=after.id)
            journal.changes.add(after.id, journal.add(entry).id, [name])
            before = after
    publish(ws.repo, store, journal)


def add_commits(changes):
    header = b"commit refs/heads/same\ncommitter a <a@example.com> %d +0000\ndata 0\n"
    stream = [b"reset refs/heads/same\nfrom refs/heads/main\n"]
    for number, (path, content) in enumerate(changes, int(time.time())):
        stream += header % number, b"M 644 inline %s\ndata %d\n" % (path.encode(), len(content)), content
    subprocess.run(["git", "fast-import", "--quiet"], input=b"".join(stream), check=True)


def main(count):
    others = sorted(map(str, Path().glob("package*/*/*.c")))
    lines = [
        line for number in range(200) for line in (f"void f{number}(void)\n", "{\n", f"    g({number});\n", "}\n", "\n")
    ]
    Path(BLAMED).write_text("".join(lines))
    subprocess.run(["git", "add", BLAMED], check=True)
    subprocess.run(["git", "commit", "--quiet", "-m", "Add the file to blame"], check=True)
    with api.open() as workspace:
        workspace.save()
    changes = list(edits(count, lines, others))
    with Workspace(discover(".")) as ws:
        add_entries(ws, changes)
    add_commits(changes)
    for path, content in dict(changes).items():
        Path(path).write_bytes(content)


if __name__ == "__main__":
    main(int(sys.argv[1]))
