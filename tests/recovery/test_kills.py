"""A recovery is killed at the file system calls that it is seen to make, and is then run again.

A seeded sample runs by default, and `CKPT_FAULTS=all` runs every one: see docs/internals/testing.md.
"""

import os
import random
import shutil

import faults
import pytest
from inprocess import in_process, sh  # noqa: F401
from spare_support import assert_sound, everything, fill, outside, spares_directory
from support import Project

SAMPLE = os.environ.get("CKPT_FAULTS", "1")
SEED = os.environ.get("CKPT_SEED", "0")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return faults.build(tmp_path_factory.mktemp("faults"))


class Replaced:
    """A new repository with a commit and a file of its own is in the way."""

    words, cwd = ("recover", "project"), ""
    fault = "kill-all"
    # Between the two renames, the repository that was in the way exists only in the draft.
    delicate = ("rename", "/project/.git")

    def prepare(self, top):
        project = fill(Project.create(top / "project").populate())
        project.ckpt("save")
        self.before = everything(project)
        sh(project, "rm -rf .git src; git init -q; git commit -q --allow-empty -m theirs; echo theirs > README.md")

    def check(self, top):
        project = Project(top / "project")
        outside(project).ckpt(*self.words)
        assert everything(project) == self.before
        assert project.git("--git-dir=.git/replaced/1.git", "log", "--format=%s") == "theirs"
        saved = (project.ckpt("show", f"{entry['id']}^:README.md", status=None) for entry in project.json("log"))
        assert "theirs\n" in [each.stdout for each in saved]
        assert_sound(project)


class RemovedWorktree:
    words, cwd = ("undo",), "project"
    fault = "kill"  # a git that is killed too leaves its lock on the branch, for a person to remove
    delicate = ("rename", "/job/.git")

    def prepare(self, top):
        project = Project.create(top / "project").populate()
        sh(project, "git worktree add -q -b job ../job; cd ../job; git commit -q --allow-empty -m job")
        sh(project, "cd ../job; echo staged > README.md; git add .; echo KEY=job > .env")
        self.before = self.view(top)
        project.run("git worktree remove --force ../job && git branch -D job")

    def view(self, top):
        job = Project(top / "job")
        return job.snapshot(), job.git("status", "-sb"), job.git("log"), job.git("worktree", "list")

    def check(self, top):
        project = Project(top / "project")
        again = project.ckpt("undo", status=None)
        if "--continue" in again.stderr:
            project.ckpt("restore", "--continue")
        assert self.view(top) == self.before, again.stdout + again.stderr
        assert_sound(project)


@pytest.mark.parametrize("scenario", [Replaced(), RemovedWorktree()], ids=lambda each: type(each).__name__)
def test_a_killed_recovery_can_be_run_again(library, tmp_path, scenario):
    top = tmp_path / "top"

    def attempt(fault="none", at=0):
        for leftover in (top, spares_directory()):
            shutil.rmtree(leftover, ignore_errors=True)
        scenario.prepare(top)
        return faults.run(library, Project(top), scenario.words, fault, at, cwd=scenario.cwd)

    done, points = attempt()
    assert done.returncode == 0, done.stderr
    call, suffix = scenario.delicate
    delicate = [each for each in points if each.call.startswith(call) and each.path.endswith(suffix)]
    assert delicate
    chosen = points if SAMPLE == "all" else [delicate[-1], *random.Random(SEED).sample(points, int(SAMPLE))]
    for point in chosen:
        print(point)
        attempt(scenario.fault, point.number)
        scenario.check(top)
