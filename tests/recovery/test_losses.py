"""Removing a worktree and rewriting history are entries that `undo` takes back."""

import shutil

import pytest
from inprocess import all_objects, gaps, in_process, sh  # noqa: F401
from spare_support import assert_sound, everything, fill, holds, outside, spare_of
from support import Project

from git_ckpt import api

SECRET = "the-committed-secret"
EXPIRE = "git reflog expire --expire=now --all && git gc -q --prune=now"
REWRITES = {
    "filter-repo": "git filter-repo --force --invert-paths --path secret.txt",
    "filter-branch": "git reset -q --hard && FILTER_BRANCH_SQUELCH_WARNING=1 git filter-branch --index-filter "
    f"'git rm -q --cached --ignore-unmatch secret.txt' --tag-name-filter cat -- --all "
    f"&& rm -rf .git/refs/original && {EXPIRE}",
}


@pytest.fixture
def leaky(project):
    project.write("secret.txt", SECRET)
    project.commit("oops")
    fill(project).ckpt("save", "start")
    return project


@pytest.mark.parametrize("tool", REWRITES)
def test_undo_takes_back_a_history_rewrite(leaky, needs, tool):
    needs("git-filter-repo")
    first = leaky.snapshot()
    leaky.run("echo wanted > work.txt; echo edited >> README.md")
    before = everything(leaky)
    leaky.ckpt("run", "--", "sh", "-c", REWRITES[tool])
    assert [each["kind"] for each in leaky.json("effects")][:1] == ["destructive"]
    leaky.ckpt("gc")
    leaky.ckpt("undo", "--dry-run")
    leaky.ckpt("diff", "start")
    assert SECRET not in all_objects(leaky)

    report = leaky.json("undo")
    assert (report["verdict"], report["effects"]) == ("exact", [])
    assert any("git ckpt purge" in note for note in report["notes"])
    files, git = everything(leaky)
    assert files == before[0]
    assert [line for line in before[1].splitlines() if line not in git.splitlines()] == []
    assert leaky.json("effects") == []
    assert_sound(leaky)
    leaky.ckpt("undo")
    assert leaky.snapshot() == first


def test_what_a_rewrite_removed_stays_out_of_git_until_a_purge_takes_it_from_the_spare(leaky, needs, tmp_path):
    needs("git-filter-repo")
    leaky.ckpt("run", "--", "sh", "-c", REWRITES["filter-repo"])
    assert "git ckpt purge" in leaky.json("effects")[0]["reason"]
    leaky.run("echo later > later.txt")
    leaky.ckpt("undo")
    leaky.ckpt("gc")
    leaky.ckpt("run", "--", "rm", "-rf", ".git")
    leaky.ckpt("undo")
    assert SECRET not in all_objects(leaky)
    assert leaky.ckpt("show", "start:secret.txt").stdout == SECRET

    leaky.ckpt("purge", "secret.txt")
    assert not holds(spare_of(leaky), SECRET.encode(), tmp_path / "scratch")
    assert SECRET not in all_objects(leaky)


def test_undo_takes_back_expired_reflogs_and_a_prune(project):
    project.run("echo one > README.md; git commit -qam one")
    project.run("git commit -q --amend -m two")
    project.run("echo wanted > work.txt")
    reflog = project.git("reflog")
    project.run(EXPIRE)
    project.ckpt("gc")

    assert project.json("undo")["verdict"] == "exact"
    assert (project.git("reflog"), project.read("work.txt")) == (reflog, "wanted\n")
    assert project.git("log", "-1", "--format=%s", "HEAD@{1}") == "one"
    assert_sound(project)


def test_a_checkpoint_that_git_has_pruned_is_restored_exactly(project):
    project.run("echo first > draft.txt")
    project.run("echo second > draft.txt")
    project.run(EXPIRE)

    project.ckpt("restore", "1")
    assert project.read("draft.txt") == "first\n"


def test_an_ordinary_gc_is_nothing_to_undo(project):
    project.run("echo unwanted > junk.txt")
    project.run("git gc -q --prune=now")

    project.ckpt("undo")
    assert not (project / "junk.txt").exists()


def add_job(project, place="../job"):
    project.git("worktree", "add", "-q", "-b", "job", place)
    job = Project((project / place).resolve())
    job.write("done.txt", "committed\n")
    job.commit()
    sh(job, "echo staged > README.md; git add .; echo more >> README.md; echo new > new.txt; echo KEY=job > .env")
    return job


def view(job):
    return job.snapshot(), job.git("status", "-sb"), job.git("log"), job.git("ls-files", "--stage")


@pytest.mark.parametrize(("place", "name"), [("../job", "job"), ("build/job", "build/job")])
def test_undo_brings_back_a_removed_worktree_and_its_branch(project, place, name):
    job = add_job(project, place)
    project.run("echo wanted > work.txt")
    before = view(job)
    project.run(f"git worktree remove --force {name} && git branch -D job")
    assert "worktree job" in project.ckpt("undo", "--dry-run").stdout
    assert not job.root.exists()

    report = project.json("undo")
    assert (report["verdict"], report["effects"]) == ("exact", [])
    assert (view(job), project.read("work.txt")) == (before, "wanted\n")
    assert project.json("effects") == job.json("effects") == []
    assert project.git("worktree", "prune", "--dry-run", "-v") == ""
    assert_sound(project)
    assert ("worktree", None) in gaps(project.json("redo", status=3))
    assert view(job) == before


def test_a_worktree_that_git_only_forgot_keeps_its_newer_files(project):
    job = add_job(project)
    job.ckpt("save")
    job.write("new.txt", "newer\n")
    before = view(job)
    project.run("rm -rf .git/worktrees")

    project.ckpt("undo")
    assert view(job) == before


def test_a_worktree_comes_back_without_a_spare_and_with_its_rebase(project):
    project.configure("[spare]\nenabled = false\n")
    job = add_job(project)
    sh(project, "echo main > done.txt; git add .; git commit -qm main")
    sh(job, "git commit -qam more; git rebase main || :")
    job.ckpt("save")
    before = view(job)
    project.git("worktree", "remove", "--force", "../job")

    project.ckpt("recover", "../job")
    assert view(job) == before
    job.git("rebase", "--abort")


def test_a_removal_that_was_typed_in_the_worktree_itself_is_undone_from_another(project):
    job = add_job(project)
    project.run("echo wanted > work.txt")
    before = view(job)
    job.call("git", "ckpt", "run", "--", "git", "worktree", "remove", "--force", ".")

    project.ckpt("undo")
    assert (view(job), project.read("work.txt")) == (before, "wanted\n")


def test_a_worktree_whose_directory_was_deleted_is_recovered(project):
    job = add_job(project)
    job.ckpt("save", "mine")
    before = view(job)
    shutil.rmtree(job.root)

    assert outside(project).json("recover", "job", "--dry-run")["verdict"] == "exact"
    outside(project).ckpt("recover", "job")
    assert view(job) == before
    assert [each["name"] for each in job.json("list")] == ["mine"]


def test_worktrees_come_back_with_their_repository(project):
    inner = add_job(project, "build/job")
    project.git("worktree", "add", "-q", "../other")
    other = Project(project / "../other")
    sh(other, "echo staged > README.md; git add .")
    for each in (inner, project):
        each.ckpt("save")
    before = view(inner), view(other)
    shutil.rmtree(project.root)

    outside(project).ckpt("recover", "project")
    assert (view(inner), view(other)) == before
    assert_sound(project)


def test_the_gate_knows_what_is_destructive(project):
    deletions = ["rm -rf .git", "rm -rf ../project", "rm -rf .git/objects/pack", "rm -rf .g*", "mv .git /tmp/old"]
    rewrites = ["git filter-repo --force", "git filter-branch -f", EXPIRE]
    removals = ["git worktree remove -f ../job", "git worktree remove ../job"]
    harmless = ["rm -f .git/index.lock", "rm .git/hooks/pre-commit", "git filter-repo --analyze", "git clean -fdx"]
    harmless += ["rm -rf *", "find . -name '*.pyc' -delete", "git gc --prune=now"]
    with api.open(project.root) as workspace:
        for line in (*deletions, *rewrites, *removals, *harmless):
            kinds = [each.kind for each in workspace.explain_effects(line).effects]
            assert kinds == ([] if line in harmless else ["destructive"]), line
