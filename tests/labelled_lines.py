"""The model-labelled command lines, and the workspace that their labels assume. The lines are never run."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from git_ckpt.gate import classify

SCRIPTS = {
    "build": "tsc -p . && vite build",
    "lint": "eslint src --fix",
    "test": "vitest run",
    "release": "npm run build && npm publish",
    "db:migrate": "prisma migrate deploy",
    "deploy": "NODE_ENV=production wrangler deploy",
}
MAKEFILE = """\
COMPOSE ?= docker compose
HOST := deploy@web1

build:
\t$(CC) -o build/app src/main.c
test: build
\t@pytest -q
clean:
\t-$(RM) -r build
distclean: clean
\trm -rf data
migrate:
\tuv run alembic upgrade head
up:
\t$(COMPOSE) up -d
release: test
\tpython -m build && \\
\t  twine upload dist/*
deploy: build
\trsync -a build/ $(HOST):/srv/app/
"""


class Score(NamedTuple):
    hits: int
    false_alarms: list
    misses: list
    wrong_kinds: list

    @property
    def precision(self):
        return self.hits / (self.hits + len(self.false_alarms))

    @property
    def recall(self):
        return self.hits / (self.hits + len(self.misses))


def furnish(project):
    """Gives a project its scripts, a watched `data/` and a virtual environment. Returns the PATH that activates it."""
    project.write("package.json", json.dumps({"scripts": SCRIPTS}))
    project.write("Makefile", MAKEFILE)
    for path in ("data/raw/events.parquet", "data/sample.csv", ".venv/pyvenv.cfg", ".venv/bin/pip", ".venv/bin/python"):
        project.write(path, "x\n")
    project.configure('[scope]\nwatch = ["data/"]\n')
    project.ckpt("save")
    return f"{project.root}/.venv/bin:{os.defpath}"


def read(name):
    rows = (Path(__file__).parent / "labelled" / name).read_text(encoding="utf-8").splitlines()
    return [tuple(row.replace("\u2424", "\n").split("\t", 1)) for row in rows if not row.startswith("#")]


def half(is_held_out):
    return [row for row in read("lines.tsv") if hashlib.sha256(row[1].encode()).digest()[0] % 2 == is_held_out]


def score(ws, rows, search_path):
    """A line counts as found if it is given any effect, `unknown` included."""
    hits, false_alarms, misses, wrong_kinds = 0, [], [], []
    for label, line in rows:
        kinds = {finding.kind for finding in classify(ws, line, ws.repo.root, search_path).findings}
        if label == "none":
            if kinds:
                false_alarms.append((line, kinds))
        elif kinds:
            hits += 1
            if label not in kinds:
                wrong_kinds.append((line, kinds))
        else:
            misses.append(line)
    return Score(hits, false_alarms, misses, wrong_kinds)
