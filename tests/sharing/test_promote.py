"""`promote` gives the commit that git itself would have made, and touches nothing else."""

import pytest
from inprocess import all_objects, git_state, in_process, sh  # noqa: F401
from support import Project


def tree_by_git(project):
    """What `git add --all` makes of the workspace, on a copy of the index."""
    script = "cp .git/index ../index; export GIT_INDEX_FILE=$PWD/../index; git add --all; git write-tree"
    return sh(project, script).strip()


def promoted_tree(project, *words, **options):
    return project.git("rev-parse", project.json("promote", *words, **options)["commit"] + "^{tree}")


def test_it_commits_the_work_and_disturbs_nothing(project):
    sh(project, "echo a >> README.md; git add README.md; echo b >> README.md; rm -r src; echo file > src")
    sh(project, "ln -s README.md link; printf x > 'tool\nname'; chmod +x tool*; echo n > new; git add -N new")
    expected, head = tree_by_git(project), project.git("rev-parse", "HEAD")
    project.ckpt("save", "work")
    project.write("later", "later\n")
    before = project.snapshot(times=True), git_state(project)
    done = project.json("promote", "work", "-b", "topic", "-m", "Subject", "-m", "Body", cwd="node_modules")
    shown = project.git("log", "-1", "--format=%H %T %P %an <%ce>%n%B", "topic")
    assert shown == f"{done['commit']} {expected} {head} test <test@example.com>\nSubject\n\nBody"
    assert (project.snapshot(times=True), git_state(project)) == before
    assert "first-secret" not in all_objects(project)
    project.git("fsck", "--strict")


def test_defaults_come_from_the_save(project):
    project.write("new", "new\n")
    project.ckpt("save", "work", "-m", "Try a thing")
    assert [project.json("promote", "work")["branch"] for _ in range(2)] == ["ckpt-work", "ckpt-work-2"]
    assert project.git("log", "-1", "--format=%B", "ckpt-work") == "Try a thing"


def test_the_filters_and_attributes_are_the_checkpoints(project):
    project.git("config", "filter.loud.clean", "./loud.sh")
    project.write("loud.sh", "#!/bin/sh\ntr a-z A-Z\n", 0o755)
    project.write(".gitattributes", "*.key filter=loud\n*.txt text\n")
    project.write("old.key", "old\n")
    project.commit()
    sh(project, r"echo changed > old.key; echo fresh > src/new.key; printf 'a\r\n' > dos.txt")
    expected = tree_by_git(project)
    project.ckpt("save", "work")
    sh(project, "rm .gitattributes loud.sh")
    assert promoted_tree(project, "work") == expected
    assert project.git("show", "ckpt-work:src/new.key", "ckpt-work:old.key") == "FRESH\nCHANGED"
    assert "fresh" not in all_objects(project)


def test_a_large_new_file_goes_through_lfs(project, needs):
    needs("git-lfs")
    project.configure('[scope]\nlarge_file = "1 KiB"\n')
    sh(project, "git lfs install --local; git lfs track '*.bin'; seq 9999 > big.bin; seq 999 > big.txt")
    project.ckpt("save", "work")
    tree = promoted_tree(project, "work")
    assert (project / ".git/lfs/objects").is_dir()
    assert project.git("show", "ckpt-work:big.bin").startswith("version https://git-lfs")
    assert tree == tree_by_git(project)


def test_it_signs_as_git_commit_would(project, needs, home):
    project.call(needs("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / "key")
    (home / "signers").write_text("test@example.com " + (home / "key.pub").read_text())
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "gpg.ssh.allowedSignersFile": home / "signers"}
    for key, value in {**settings, "user.signingKey": home / "key"}.items():
        project.git("config", key, value)
    project.write("new", "new\n")
    project.ckpt("save", "work")
    project.git("verify-commit", project.json("promote", "work")["commit"])
    project.git("verify-commit", project.json("promote", "work", "--no-gpg-sign")["commit"], status=1)
    (home / "key").unlink()
    assert "could not make the commit" in project.ckpt("promote", "work", "-b", "unsigned", status=1).stderr
    assert project.git("branch", "--list", "unsigned") == ""


def test_what_was_or_is_ignored_stays_out(project):
    project.ckpt("save")
    sh(project, "echo node_modules/ > .gitignore; echo private > token")
    project.ckpt("save", "work")
    project.write(".gitignore", "token\n")
    done = project.json("promote", "work")
    assert (done["paths"], [each["path"] for each in done["left_out"]]) == ([".gitignore"], [".env", "token"])


def test_a_tracked_file_that_is_only_watched_is_a_gap(project):
    project.configure('[scope]\nwatch = ["README.md"]\n')
    sh(project, "echo more >> README.md; echo new > new")
    project.ckpt("save", "work")
    done = project.json("promote", "work", status=3)
    assert (done["paths"], [gap["path"] for gap in done["gaps"]]) == (["new"], ["README.md"])


def test_the_first_commit_and_a_merge(tmp_path, project):
    fresh = Project.create(tmp_path / "fresh")
    fresh.write("a", "a\n")
    fresh.ckpt("save", "one")
    assert fresh.json("promote", "one")["parents"] == []

    sh(project, "git switch -qc side; echo s > README.md; git commit -qam s; git switch -q main")
    sh(project, "echo m > README.md; git commit -qam m; git merge side || :")
    project.ckpt("save", "unmerged")
    assert "'README.md' is unmerged" in project.ckpt("promote", "unmerged", status=1).stderr
    sh(project, "echo both > README.md; git add README.md")
    project.ckpt("save", "settled")
    assert project.json("promote", "settled")["parents"] == project.git("rev-parse", "main", "side").split()


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["work", "-b", "main"], "is checked out"),
        (["work", "-b", "ahead"], "is not where HEAD was"),
        (["work", "-b", "a..b"], "not a valid branch name"),
        (["work", "-m", " "], "message is empty"),
        (["clean"], "nothing to promote"),
        (["nope"], "unknown checkpoint"),
    ],
)
def test_a_refusal_moves_no_branch(project, words, problem):
    sh(project, "git branch ahead $(git commit-tree -p HEAD -m ahead HEAD^{tree})")
    project.ckpt("save", "clean")
    project.write("new", "new\n")
    project.ckpt("save", "work")
    before = project.git("for-each-ref")
    assert problem in project.ckpt("promote", *words, status=1).stderr
    assert project.git("for-each-ref") == before


@pytest.mark.parametrize("replacement", ["echo TOKEN=secret > src", "ln -s /elsewhere src"])
@pytest.mark.parametrize("is_ignored_at_once", [True, False])
def test_an_ignored_file_in_a_tracked_directorys_place_is_not_tracked(project, replacement, is_ignored_at_once):
    ignore = "echo /src >> .git/info/exclude"
    sh(project, f"rm -r src; {replacement}; {ignore if is_ignored_at_once else ':'}")
    project.ckpt("save", "work")
    sh(project, ignore)
    assert "src/app.py" not in project.git("ls-tree", "-r", "refs/ckpt/saved/work")
    assert promoted_tree(project, "work") == tree_by_git(project)
