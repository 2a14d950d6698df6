"""Refs, the stash, git's settings and operations in progress are taken back with the files."""

import os
import shutil

import pytest
from forked import ForkedProject, around, gaps_of
from support import IS_LONG_RUN, snapshot

from git_ckpt.git import state as git_files

# `side` has a commit that conflicts with main's last, and `origin` has all of main.
HISTORY = """
git init -q --bare ../origin; git remote add origin ../origin
git checkout -qb side; echo side > README.md; git commit -qam side; git checkout -q main
echo main > README.md; git commit -qam main; git push -qu origin main
git tag -am 'first release' v1 side; git tag light; git notes add -m note
for name in one two three; do echo $name >> src/app.py; git stash -qm $name; done
"""
PRUNE = (
    "git reflog expire --expire=now HEAD $(git for-each-ref --format='%(refname)' refs/heads); git gc -q --prune=now"
)


def git_state(project):
    """Asked of git itself."""
    refs = [line for line in project.git("for-each-ref").splitlines() if "refs/ckpt/" not in line]
    settings = [line for line in project.git("config", "--local", "--list").splitlines() if "ckpt" not in line]
    common = project.root / project.git("rev-parse", "--git-common-dir")
    stashes = project.git("stash", "list", "--format=%H %gs %gn %gd", "--date=raw")
    return (
        project.state(),
        refs,
        stashes,
        settings,
        snapshot(common / "hooks"),
        snapshot(common / "info"),
        project.git("status"),
    )


KINDS = ["files", "reftable", "linked"]


@pytest.fixture(params=KINDS)
def repository(request, tmp_path, monkeypatch):
    options = []
    if request.param == "reftable":
        current = CURRENT_GIT or pytest.skip("needs a current git in GIT_CKPT_TEST_GIT")
        monkeypatch.setenv("PATH", os.path.dirname(current) + os.pathsep + os.environ["PATH"])
        options = ["--ref-format=reftable"]
    project = ForkedProject.create(tmp_path / "project", *options).populate()
    project.sh(HISTORY)
    if request.param == "linked":
        project.sh("git checkout -q --detach; git worktree add -q ../linked main")
        project = ForkedProject(tmp_path / "linked")
    return project


@pytest.fixture
def project(tmp_path):
    project = ForkedProject.create(tmp_path / "project").populate()
    project.sh(HISTORY)
    return project


CURRENT_GIT = os.environ.get("GIT_CKPT_TEST_GIT")
REGRETS = [
    "git branch -D side",
    "git branch -m main trunk",
    "git branch -D side && git branch side/again",
    "git checkout -b new && git commit --allow-empty -m new",
    "git tag -d v1 light",
    "git notes remove",
    "git stash drop stash@{1}",
    "git stash clear",
    "git stash pop && git reset --hard",
    "git remote remove origin",
    "git config core.autocrlf true && echo '*.py' >> $(git rev-parse --git-path info/exclude)",
    "cd $(git rev-parse --git-path hooks) && rm pre-push.sample && echo false > pre-commit && chmod +x pre-commit",
    "! git rebase side",
    "! git merge side",
    "! git cherry-pick side",
    "git bisect start side main~",
]


def test_each_regret_is_one_undo_away_and_one_redo_from_coming_back(repository, request):
    """Each kind of repository takes its share of them, or all in a long run."""
    kind = KINDS.index(request.node.callspec.params["repository"])
    repository.run("echo wanted > work.txt")
    before = git_state(repository)
    for line in REGRETS if IS_LONG_RUN else REGRETS[kind :: len(KINDS)]:
        repository.run(line)
        after = git_state(repository)
        assert after != before, line
        for command, expected in (("undo", before), ("redo", after), ("undo", before)):
            assert repository.json(command)["verdict"] == "exact", (line, command)
            assert git_state(repository) == expected, (line, command)
    repository.assert_sound()


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_an_abort_is_undone_with_what_had_been_resolved(repository, operation):
    repository.run(f"! git {operation} side")
    repository.run("echo resolved > README.md && git add README.md")
    before = git_state(repository)
    repository.run(f"git {operation} --abort")
    repository.ckpt("undo")
    assert git_state(repository) == before
    repository.sh(f"GIT_EDITOR=true git {operation} --continue")
    assert repository.git("show", "main:README.md") == "resolved"


def test_deleted_refs_survive_a_prune(project):
    before = git_state(project)
    project.run("git branch -D side && git tag -d v1 && git stash clear")
    project.sh(PRUNE)
    assert {(each["name"], each["action"]) for each in project.json("undo")["refs"]} == {
        ("refs/heads/side", "create"),
        ("refs/tags/v1", "create"),
        ("refs/stash", "create"),
    }
    assert git_state(project)[:4] == before[:4]
    project.assert_sound()


@pytest.mark.long
def test_many_refs_survive_a_prune_and_one_change_stores_little(project):
    commits = project.sh("for n in $(seq 3); do git commit-tree -m $n HEAD^{tree}; done").split()
    script = "".join(f"create refs/heads/many/{n} {commits[n % 2]}\n" for n in range(3000))
    project.git("update-ref", "--stdin", stdin=f"{script}create refs/heads/alone {commits[2]}\n")
    project.ckpt("save")
    size = project.json("scope")["disk"]["vault"]
    assert [each["name"] for each in project.run("git branch -D alone")["refs"]] == ["refs/heads/alone"]
    assert project.json("scope")["disk"]["vault"] - size < 40_000  # the list of refs alone is 190 kB
    project.sh(PRUNE)
    project.ckpt("undo")
    assert project.git("rev-parse", "alone") == commits[2]
    project.assert_sound()


def test_a_dropped_stash_returns_to_its_place_below_a_newer_one(project):
    dropped = project.run("git stash drop stash@{1}")
    project.run("echo four >> src/app.py && git stash -m four")
    project.ckpt("undo", dropped["id"])
    assert project.git("stash", "list", "--format=%s").split()[2::3] == ["four", "three", "two", "one"]


def test_a_ref_that_has_moved_again_is_a_gap_and_the_entry_is_not_marked(project):
    moved = project.run("git branch -f side main~")
    project.git("branch", "-f", "side", "main")
    for _ in range(2):
        report = project.json("undo", status=3)
        assert (report["taken_back"], gaps_of(report)) == ([moved["id"]], [("ref", None)])
    assert project.git("rev-parse", "side") == project.git("rev-parse", "main")


def test_a_pull_is_undone_but_a_fetch_is_passed_over(project):
    project.sh(
        "git clone -qb main ../origin ../other; cd ../other; touch theirs; git add .; git commit -qm x; git push -q"
    )
    before = git_state(project)
    project.run("git pull")
    assert project.json("undo")["verdict"] == "exact"
    assert git_state(project) == before
    work = project.run("echo wanted > work.txt")
    project.run("git fetch")
    assert project.json("undo")["taken_back"] == [work["id"]]


def test_a_fetch_that_prunes_tags_is_not_passed_over(project):
    project.git("tag", "only-here")
    project.run("echo wanted > work.txt")
    before = git_state(project)
    project.run("git fetch --prune --prune-tags")
    assert project.git("tag", "--list", "only-here") == ""
    project.ckpt("undo")
    assert (git_state(project), project.read("work.txt")) == (before, "wanted\n")


def test_an_unborn_branch_whose_name_is_below_another_is_redone(project):
    project.git("branch", "crowded")
    project.run("git symbolic-ref HEAD refs/heads/crowded/inner")
    after = git_state(project)
    project.ckpt("undo")
    project.ckpt("redo")
    assert git_state(project) == after


def test_a_push_that_no_rule_recognised_still_stands(project):
    project.write("../ship", "git commit -q --allow-empty -m shipped && git push -q\n")
    project.run(". ../ship")
    shipped = project.head()
    assert {kind for kind, _ in gaps_of(project.json("undo", status=3))} >= {"head"}
    assert project.head() == shipped


def test_a_restore_names_a_deleted_branch_and_refs_brings_all_back(project):
    project.git("tag", "-d", "v1")
    before = git_state(project)
    project.ckpt("save", "start")
    project.sh("git branch new; git tag -d light; git config a.b c")
    report = project.json("restore", "start")
    assert (report["verdict"], report["refs"]) == ("exact", [])
    assert report["notes"] == [
        "Left as it is now, without --refs: tag 'light' (deleted), branch 'new' (new), git's config."
    ]

    project.sh("git branch -D side; git stash drop; git commit --allow-empty -m later")
    reasons = [gap["reason"] for gap in project.json("restore", "start", status=3)["gaps"]]
    way_back = "has been deleted, and nothing else reaches its commits; 'git ckpt restore start --refs' brings it back"
    assert reasons == [f"branch 'side' {way_back}", f"stash 'On main: three' {way_back}"]
    after = git_state(project)
    project.ckpt("restore", "start", "--refs")
    assert git_state(project) == before
    project.ckpt("undo")
    assert git_state(project) == after


def test_our_own_settings_and_lines_are_never_rewound(project):
    project.ckpt("save", "start")
    project.ckpt("install", "codex")
    ours = project.read(".git/info/exclude")
    assert git_files.EXCLUDE_MARK in ours
    project.sh("echo '*.py' >> .git/info/exclude; git config a.b c")
    project.ckpt("restore", "start", "--refs", status=None)
    assert project.read(".git/info/exclude") == ours
    assert project.git("config", "gc.refs/ckpt/*.reflogExpire") == "never"
    project.git("config", "a.b", status=1)


def test_credentials_in_the_config_stay_out_of_gits_objects(project):
    project.run("git config http.extraHeader 'Authorization: hunter2-canary'")
    project.ckpt("save")
    assert "hunter2-canary" not in project.objects()


def test_an_entry_answers_only_for_the_refs_that_it_changed(project):
    project.git("worktree", "add", "-q", "../other", "-b", "other")
    other = ForkedProject(project.root.parent / "other")
    other.ckpt("save")
    elsewhere = "git -C ../other ckpt run -- sh -c 'git commit --allow-empty -m theirs && git tag theirs'"
    project.write("../elsewhere", elsewhere)
    entry = project.run("rm README.md; . ../elsewhere")
    assert (entry["paths"], entry["refs"]) == (["README.md"], [])
    assert project.json("undo")["refs"] == []
    assert project.git("rev-parse", "theirs") == other.head()[0]


def test_a_branch_that_another_worktree_has_is_not_moved(project):
    project.run("git branch -f side main")
    project.git("worktree", "add", "-q", "../other", "side")
    assert "checked out in another worktree" in project.json("undo", status=3)["gaps"][0]["reason"]
    assert project.git("rev-parse", "side") == project.git("rev-parse", "main")


@pytest.mark.parametrize("way_out", ["--continue", "--abort"])
def test_an_undo_that_is_killed_between_the_refs_and_the_stash_can_go_either_way(project, way_out):
    before = git_state(project)
    project.run("git branch -D side && git stash clear && git config a.b c")
    after = git_state(project)
    project.ckpt("undo", status=9, prepare=[around(git_files, "write_stash", before=lambda: os._exit(9))])
    assert git_state(project) not in (before, after)
    project.ckpt("restore", way_out)
    assert git_state(project) == (before if way_out == "--continue" else after)


def test_a_locked_ref_refuses_the_undo_before_anything_changes(project):
    project.run("git branch -D side && rm README.md")
    project.write(".git/refs/heads/side.lock", "")
    assert "side.lock' exists" in project.ckpt("undo", status=1).stderr
    assert not (project / "README.md").exists()


def test_deleted_hooks_come_back_with_their_directory(project):
    shutil.rmtree(project / ".git/hooks")
    project.write(".git/hooks/lib/check", "exit 1\n", 0o750)
    (project / ".git/hooks/pre-commit").symlink_to("lib/check")
    before = git_state(project)
    project.run("rm -r .git/hooks")
    project.ckpt("undo")
    assert git_state(project) == before
