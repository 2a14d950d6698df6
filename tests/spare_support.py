"""A repository with something of every kind to lose, and a view of it that owes nothing to the code under test."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from store_support import readable
from support import Project


def fill(project):
    """Unpushed commits in a pack and loose, a branch, a tag, a stash, config, a hook, and staged and unstaged work."""
    script = """
        git gc -q
        git checkout -q -b side; echo side > side.txt; git add .; git commit -qm side; git checkout -q main
        git tag -a v1 -m release
        echo stashed >> README.md; git stash -q
        git config test.key value; git remote add origin /nowhere
        printf '#!/bin/sh\\n' > .git/hooks/post-merge; chmod +x .git/hooks/post-merge
        echo staged >> src/util.py; git add src/util.py; echo unstaged >> src/util.py
        echo draft > draft.txt; git add -N draft.txt; echo loose > notes.txt
    """
    project.call("sh", "-ec", script)
    return project


def git_view(project):
    script = """
        git for-each-ref --format='%(refname) %(objectname)' | grep -v ^refs/ckpt/
        git stash list; git symbolic-ref HEAD; git ls-files -v --stage; git status -s
        git reflog --format='%H %gs' | grep -v 'ckpt: restore'
        git config --local --list | grep -v '^gc.refs/ckpt'; ls -l .git/hooks | cut -c1-10
    """
    return project.call("sh", "-ec", script).stdout


def everything(project):
    return project.snapshot(), git_view(project)


def assert_sound(project):
    checked = project.call("git", "fsck", "--strict", "--no-dangling", "--no-progress")
    assert checked.stdout + checked.stderr == ""
    assert project.json("fsck", "--dry-run")["ok"]


def outside(project):
    """For running commands in the directory around a project."""
    return Project(project.root.parent)


def spares_directory():
    return Path(os.environ["HOME"], ".local/state/git-ckpt/spares")


def spare_of(project):
    return spares_directory() / project.read(".git/ckpt/spare")


def record_of(project):
    return json.loads((spare_of(project) / "spare.json").read_text())


def objects_in(spare, scratch):
    """The content of every git object in a spare."""
    shutil.rmtree(scratch, ignore_errors=True)
    subprocess.run(["git", "init", "-q", "--bare", scratch], check=True)
    env = {**os.environ, "GIT_OBJECT_DIRECTORY": str(spare / "objects")}
    listing = ["git", "-C", scratch, "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(listing, env=env, check=True, capture_output=True).stdout


def holds(spare, canary, scratch):
    in_files = any(canary in readable(path.read_bytes()) for path in spare.resolve().rglob("*") if path.is_file())
    return in_files or canary in objects_in(spare, scratch)
