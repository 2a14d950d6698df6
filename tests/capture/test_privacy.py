"""Ignored content never reaches git's objects or a remote, whatever name it turns up under."""

import itertools
import os
import random
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest
from forked import ForkedProject, around
from fuzzing import SCALE, SEED
from inprocess import all_objects, in_process, sh, tiers  # noqa: F401

SECRET = "first-secret"


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("mv .env .env.off", ".env.off"),
        ("cp .env src/settings", "src/settings"),
        ("sed -i.bak s/first/second/ .env", ".env.bak"),
        ("mv .env notes; echo A=1 >> notes", "notes"),
        ("cp .env .env.local; echo A=1 >> .env.local", ".env.local"),
        ("echo ANOTHER=first-secret > .env; mv .env old.env", "old.env"),
        ("cp .env README.md", "README.md"),
        ("mv .env settings; git add -N settings", "settings"),
        ("mv node_modules modules", "modules/pad/index.js"),
    ],
)
def test_a_copy_stays_in_the_vault_through_edits_and_comes_back(project, script, path):
    project.ckpt("save")
    sh(project, f"{script}; echo work > work")
    project.ckpt("save", "copied")
    copied = project.snapshot()
    sh(project, f"echo more >> {path}; rm .gitignore")
    project.ckpt("save")
    assert tiers(project, path) == {path: "vault"}
    sh(project, f"rm {path}")
    project.ckpt("restore", "copied")
    project.ckpt("promote", "copied", "-b", "promoted", "-m", "all", status=None)
    assert project.snapshot() == copied
    assert project.git("show", "promoted:work") == "work"
    assert SECRET not in all_objects(project)
    assert "module.exports" not in all_objects(project)


def test_a_copy_is_recognised_in_the_first_save_and_is_public_once_staged(project):
    sh(project, "cp .env copy")
    project.ckpt("save")
    assert SECRET not in all_objects(project)
    sh(project, "echo KEY=placeholder > copy; git add copy; echo B=2 >> copy")
    assert project.git("show", project.json("save")["ref"] + ":copy") == "KEY=placeholder\nB=2"


@pytest.mark.parametrize("script", ["mv .env other", "cp .env other"])
def test_a_watched_file_is_as_private(project, script):
    project.configure('[scope]\nwatch = [".env"]\n')
    project.ckpt("save")
    sh(project, script)
    project.ckpt("save")
    assert SECRET not in all_objects(project)


def test_a_large_copy_is_not_promoted(project):
    project.configure('[scope]\nlarge_file = "10B"\n')
    project.ckpt("save")
    sh(project, "cp .env large; echo work > work")
    project.ckpt("save", "copied")
    project.ckpt("promote", "copied", "-b", "promoted", "-m", "all")
    assert SECRET not in all_objects(project)


@pytest.mark.parametrize(
    "script",
    [
        "echo 'import this' > new; git ckpt save; mkdir build; cp new build; git ckpt save; mv new found",
        "cp src/app.py .env; git ckpt save; cp src/app.py found",
        "printf '{}\\n' > .env; git ckpt save; cp .env found",
    ],
)
def test_what_was_public_first_or_is_trivial_stays_public(project, script):
    sh(project, script)
    assert tiers(project, "found") == {"found": "git"}


def test_a_journal_that_recorded_no_content_catches_up(project):
    project.ckpt("save")
    with closing(sqlite3.connect(project / ".git/ckpt/journal.db")) as db:
        db.executescript("DELETE FROM content; DELETE FROM facts WHERE key = 'content_reasons'")
    sh(project, "cp .env copy")
    project.ckpt("save")
    assert SECRET not in all_objects(project)


@pytest.mark.parametrize("patterns", ["--no-cone /src/", "--cone src"])
def test_an_ignore_file_counts_though_a_sparse_checkout_leaves_it_out(empty, patterns):
    sh(empty, "mkdir src out; echo .env > .gitignore; echo keys/ > out/.gitignore; touch src/a")
    empty.commit()
    sh(empty, f"git sparse-checkout set {patterns}; mkdir -p out/keys; echo {SECRET} | tee .env > src/.env")
    sh(empty, f"echo other-{SECRET} > out/keys/a; echo public > out/new")
    saved = empty.json("save")
    assert SECRET not in all_objects(empty)
    assert empty.git("show", f"{saved['ref']}:out/new") == "public"


def test_content_that_was_stored_before_it_became_ignored_is_pointed_out(project):
    sh(project, "mkdir dump; echo leaked | tee token dump/a > gone; echo old > committed; git add committed")
    project.git("commit", "-qm", "more")
    project.ckpt("save")
    assert project.json("status")["problems"] == []
    sh(project, "rm gone; git rm -q --cached committed; printf '%s\\n' token dump/ gone committed >> .gitignore")
    said = project.ckpt("save").stderr
    assert said == (
        "warning: 'dump', 'gone', 'token' are ignored now, but earlier checkpoints put the content into git's objects\n"
        "hint: to remove it from every checkpoint: git ckpt purge dump gone token\n"
    )
    assert project.ckpt("save").stderr == ""
    assert "git ckpt purge dump gone token" in project.ckpt("doctor", status=1).stdout

    (problem,) = project.json("status", cwd="src")["problems"]
    project.ckpt(*shlex.split(problem.partition(": git ckpt ")[2]), cwd="src")
    sh(project, "cp token again")
    project.ckpt("save")
    project.git("gc", "-q", "--prune=now")
    assert "leaked" not in all_objects(project)
    assert project.json("status")["problems"] == []


# The property

CANARY = "canary-7f3a"
PLACES = ["", "src/", "src/deep/", "out/"]
NAMES = [".env", "a.key", "secrets/token", "plain", "notes.txt", "copy"]
RULES = [".env", "*.key", "secrets/", "out/", "!a.key", "/plain"]
SPARSE = ["set --no-cone /src/", "set --no-cone '/*' '!.gitignore'", "set --cone src", "disable"]


class Canaries:
    """Random work in a project. A canary is only ever written to a path that git ignores."""

    def __init__(self, project, seed):
        self.project = project
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.saves = [project.json("save")["id"]]

    def some_path(self):
        return self.random.choice(PLACES) + self.random.choice(NAMES)

    def holders(self):
        return sorted(path for path, (_, content) in self.project.snapshot().items() if CANARY in str(content))

    def save(self):
        self.saves.append(self.project.json("save")["id"])

    def plant(self):
        paths = "\n".join(place + name for place in PLACES for name in NAMES)
        if ignored := self.project.git("check-ignore", "--stdin", stdin=paths, status=None).split():
            self.project.write(self.random.choice(ignored), f"{CANARY}-{next(self.numbers)}\n")
            if self.random.random() < 0.3:  # before any checkpoint has seen the original
                self.copy()
            self.save()

    def copy(self, program="cp"):
        if holders := self.holders():
            source, target = self.random.choice(holders), self.some_path()
            self.project.sh(f"mkdir -p $(dirname {target}); {program} {source} {target}", status=None)

    def rename(self):
        self.copy("mv")

    def move_directory(self):
        source = self.random.choice(["secrets", "src/secrets", "src/deep", "out"])
        program = self.random.choice(["mv", "cp -a"])
        self.project.sh(f"{program} {source} moved{next(self.numbers)}", status=None)

    def change_rules(self):
        file = self.random.choice(PLACES[:2]) + ".gitignore"
        if self.random.random() < 0.3:
            self.project.sh(f"rm -f {file}")
        else:
            self.project.write(file, "".join(f"{rule}\n" for rule in self.random.sample(RULES, 3)))
            self.project.git("add", "--sparse", "--force", file)

    def change_sparse_patterns(self):
        self.project.sh(f"git sparse-checkout {self.random.choice(SPARSE)}", status=None)

    def restore_with_a_kill(self):
        """`git add -A` in the middle must stage no canary that it would not stage at one of the two ends."""
        project, allowed = self.project, self.would_stage()
        renames = iter(range(self.random.randrange(4)))
        kill = around(os, "rename", before=lambda: next(renames, None) is None and os._exit(9))
        if project.ckpt("restore", self.random.choice(self.saves), prepare=[kill], status=None).returncode == 9:
            staged = self.would_stage()
            resumed = project.ckpt("restore", "--continue", status=None)
            assert resumed.returncode in (0, 3) or "no restore is in progress" in resumed.stderr, resumed.stderr
            is_sparse = project.git("config", "core.sparseCheckout", status=None) == "true"
            assert not any(".git-ckpt-tmp" in path for path in staged)
            # A sparse checkout's rules are in the index, which is restored after the files.
            assert is_sparse or staged <= allowed | self.would_stage()

    def would_stage(self):
        return set(self.project.git("ls-files", "--others", "--exclude-standard").split()) & set(self.holders())


@pytest.mark.parametrize("seed", range(SEED, SEED + 3 * SCALE))
def test_no_canary_is_in_any_object_or_in_a_mirror(project, tmp_path, seed):
    project = ForkedProject(project.root)
    project.write(".gitignore", ".env\n*.key\nsecrets/\n")
    project.write("src/.gitignore", "deep/\n")
    project.sh("rm -r node_modules")
    project.commit()
    work = Canaries(project, seed)
    steps = [work.plant, work.copy, work.rename, work.move_directory, work.change_rules] * 3
    steps += [work.save, work.change_sparse_patterns, work.restore_with_a_kill] * 2
    work.random.shuffle(steps)
    for step in (work.plant, *steps, work.save):
        step()

    mirror = tmp_path / "mirror"
    subprocess.run(["git", "init", "-q", "--bare", mirror], check=True)
    project.git("push", "-q", "--mirror", str(mirror))
    assert CANARY not in project.objects()
    assert CANARY not in ForkedProject(mirror).objects()
    assert "refs/ckpt/saved/" in ForkedProject(mirror).git("for-each-ref")
    assert any(CANARY.encode() in pack.read_bytes() for pack in (project / ".git/ckpt/vault/packs").iterdir())


def test_git_add_stages_nothing_ignored_wherever_a_restore_is_killed(project):
    project = ForkedProject(project.root)
    project.write("src/.env", f"another-{SECRET}\n")
    project.write("node_modules/key", f"third-{SECRET}\n")
    project.ckpt("save", "whole")
    project.sh(f"rm -r .env .gitignore src/.env node_modules; echo zed > .gitignore; echo last-{SECRET} > src/zed")
    for count in itertools.count():
        renames = iter(range(count))
        kill = around(os, "rename", before=lambda left=renames: next(left, None) is None and os._exit(9))
        if project.ckpt("restore", "whole", prepare=[kill], status=None).returncode == 0:
            break
        assert ".git-ckpt-tmp" not in project.git("add", "--all", "--force", "--dry-run")
        project.git("add", "--all")
        assert SECRET not in project.objects()
        project.git("reset", "-q")
        project.ckpt("restore", "--abort", status=None)
    assert count >= 4
