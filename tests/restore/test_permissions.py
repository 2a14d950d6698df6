"""Permissions bind only a user who is not root. Under root, each test's body runs in a fork as `nobody`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from forked import ForkedProject, around, changes_of, gaps_of, import_all, in_fork, round_trip
from support import isolated_environment

import git_ckpt

NOBODY = 65534
IS_ROOT = os.geteuid() == 0


@pytest.fixture(scope="module")
def scratch():
    """A place that another user can enter, unlike pytest's, with a copy of the package that they can read."""
    directory = Path(tempfile.mkdtemp(prefix="git-ckpt-test-"))
    shutil.copytree(git_ckpt.__path__[0], directory / "lib/git_ckpt")
    subprocess.run(["chmod", "-R", "a+rX", directory], check=True)
    yield directory
    subprocess.run(["chmod", "-R", "u+rwX", directory], check=True)
    shutil.rmtree(directory)


def as_user(body):
    """Makes a test of a function of a project. What is in `foreign/` belongs to root, if the tests run as root."""

    def test(scratch, monkeypatch):
        directory = Path(tempfile.mkdtemp(dir=scratch))
        for name, value in isolated_environment(directory / "home").items():
            monkeypatch.setenv(name, value)
        project = ForkedProject.create(directory / "project").populate()
        if IS_ROOT:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", directory], check=True)
        if "foreign" in body.__name__:
            if not IS_ROOT:
                pytest.xfail("only root can make another user's files")
            project.write("foreign/file", "root's\n", 0o644).parent.chmod(0o755)
            project.write("shared", "root's\n", 0o666)
            project.write("guarded", "root's\n", 0o644)
            cached = project.write("foreign_cache/__pycache__/a.pyc", "root's\n", 0o644)
            cached.parent.chmod(0o755)
            os.chown(cached.parent.parent, NOBODY, NOBODY)

        def run():
            sys.path.insert(0, str(scratch / "lib"))
            for name in [name for name in sys.modules if name.partition(".")[0] == "git_ckpt"]:
                del sys.modules[name]
            import_all.cache_clear()
            import_all()
            if IS_ROOT:
                os.setgroups([])
                os.setgid(NOBODY)
                os.setuid(NOBODY)
            body(project)

        done = in_fork(run, directory)
        if done.returncode:
            pytest.fail(done.stderr, pytrace=False)

    return test


def left_out(saved):
    return [(each["path"], each["reason"]) for each in saved["not_stored"]]


@as_user
def test_permissions_do_bind_here(project):
    with pytest.raises(PermissionError):
        project.write("locked", "", 0o000).read_text()
    assert os.getuid() != 0


@as_user
def test_read_only_files_and_directories_come_back(project):
    project.sh("chmod -R a-w src node_modules .env")
    round_trip(project, "chmod -R u+w .; echo edited | tee src/app.py .env src/new; rm -r node_modules; chmod a-w src")


@as_user
def test_a_new_read_only_tree_goes_and_comes_back(project):
    round_trip(project, "mkdir -p build/mod/pkg; echo go > build/mod/pkg/a.go; chmod -R a-w build")


@as_user
def test_a_read_only_cache_goes_with_its_directory(project):
    before = project.state()
    project.ckpt("save", "before")
    project.sh("mkdir -p new/__pycache__/sub; touch new/a.py new/__pycache__/sub/a.pyc; chmod -R a-w new")
    project.ckpt("restore", "before")
    assert project.state() == before


@as_user
def test_a_read_only_root(project):
    round_trip(project, "echo new > new; chmod a-w .")
    assert project.root.stat().st_mode & 0o222 == 0


@as_user
def test_an_unreadable_file_is_named_and_never_replaced_or_deleted(project):
    project.ckpt("save", "before")
    project.sh("echo only copy | tee README.md new; chmod 000 README.md new; echo edited > src/app.py")
    assert sorted(left_out(project.json("save"))) == [("README.md", "not readable"), ("new", "not readable")]
    report = project.json("restore", "before", status=3)
    assert gaps_of(report) == [("watched", "README.md"), ("watched", "new")]
    assert changes_of(report) == {"src/app.py": "modify"}
    project.sh("chmod 644 README.md new")
    assert project.read("README.md") == project.read("new") == "only copy\n"
    assert left_out(project.json("save")) == []
    assert changes_of(project.json("restore", "before")) == {"README.md": "modify", "new": "delete"}


@as_user
def test_what_an_unreadable_directory_holds_is_not_taken_for_absent(project):
    before = project.state()
    for mode in ("000", "100", "400"):
        project.sh(f"chmod {mode} src")
        saved = project.json("save", f"mode{mode}")
        assert left_out(saved) == [("src", "not readable")]
        assert project.git("diff", "--name-status", "HEAD", saved["ref"]) == ""
        project.sh("chmod 755 src")
        assert ("watched", "src") in gaps_of(project.json("restore", f"mode{mode}", status=3))
        project.sh("chmod 755 src")
        assert project.state() == before


@as_user
def test_a_chmod_that_locks_the_user_out_is_a_gap_until_it_is_lifted(project):
    before = project.state()
    project.ckpt("save", "before")
    for mode in ("000", "100", "400"):
        project.sh(f"echo edited > src/app.py; chmod {mode} src")
        report = project.json("restore", "before", status=3)
        assert gaps_of(report) == [("watched", "src")]
        assert "make it readable" in report["gaps"][0]["reason"]
        project.sh("chmod 700 src")
        project.ckpt("restore", "before")
        assert project.state() == before


@as_user
def test_unreadable_rules_do_not_send_ignored_files_into_git(project):
    project.ckpt("save")
    project.sh("chmod 000 .gitignore")
    project.ckpt("save")
    assert "first-secret" not in project.objects()


@as_user
def test_an_unreadable_nested_git_keeps_its_directory_whole(project):
    project.ckpt("save", "before")
    project.sh("git clone -q . inner; chmod 000 inner/.git")
    project.ckpt("restore", "before", status=3)
    assert project.read("inner/README.md") == "# project\n"


@as_user
def test_the_umask_changes_no_restored_mode(project):
    for umask in (0o077, 0o000):
        project.sh("chmod 664 README.md; chmod 2775 src; chmod 4755 src/app.py; chmod 1777 node_modules")
        os.umask(umask)
        round_trip(project, "rm -r README.md src node_modules", f"umask{umask}")
        assert (project / ".git/ckpt").stat().st_mode & 0o777 == 0o700
        project.ckpt("restore", f"umask{umask}")


@as_user
def test_a_read_only_git_directory_is_refused_and_nothing_changes(project):
    project.ckpt("save", "before")
    project.write("README.md", "edited\n")
    before = project.state()
    project.sh("chmod -R a-w .git")
    for command in (["save"], ["restore", "before"], ["run", "rm", "README.md"]):
        assert project.ckpt(*command, status=1).stderr.startswith("error: ")
        assert project.state() == before
    project.sh("chmod -R u+w .git")
    project.ckpt("restore", "before")


@as_user
def test_unwritable_git_objects_fail_a_save_but_not_a_restore(project):
    project.ckpt("save", "before")
    before = project.state()
    project.sh("echo edited > README.md; chmod -R a-w .git/objects")
    assert "Permission denied" in project.ckpt("save", "after", status=1).stderr
    assert [each["name"] for each in project.json("list")] == ["before"]
    project.ckpt("restore", "before")
    assert project.state() == before
    project.sh("chmod -R u+w .git/objects")
    project.ckpt("undo")
    assert project.git("show", project.json("save")["ref"] + ":README.md") == "edited"


@as_user
def test_a_directory_that_is_locked_halfway_through_a_restore(project):
    before = project.state()
    project.ckpt("save", "before")
    project.sh("echo edited | tee README.md src/app.py")
    after = project.state()
    lock = around(sys.modules["git_ckpt.restore.apply"].Applier, "run", before=lambda: (project / "src").chmod(0))
    for way_out, end in (("--abort", after), ("--continue", before)):
        assert "stopped partway" in project.ckpt("restore", "before", prepare=[lock], status=1).stderr
        project.sh("chmod 755 src")
        project.ckpt("restore", way_out)
        assert project.state() == end


@as_user
def test_a_foreign_directory_is_a_gap_and_the_rest_is_restored(project):
    project.sh("mv foreign aside")
    project.ckpt("save", "before")
    project.sh("mv aside foreign; echo edited > README.md")
    assert ("denied", "foreign") in gaps_of(project.json("restore", "before", status=3))
    assert (project.read("README.md"), project.read("foreign/file")) == ("# project\n", "root's\n")


@as_user
def test_the_mode_of_a_foreign_directory_is_a_gap(project):
    project.sh("mv foreign aside; mkdir -m 700 foreign; cp aside/file foreign")
    project.ckpt("save", "before")
    project.sh("rm -r foreign; mv aside foreign; echo edited > README.md")
    assert gaps_of(project.json("restore", "before", status=3)) == [("denied", "foreign")]
    assert project.read("README.md") == "# project\n"


@as_user
def test_a_foreign_cache_keeps_its_directory_and_the_rest_is_restored(project):
    project.sh("mv foreign_cache aside")
    project.ckpt("save", "before")
    project.sh("mv aside new; echo edited > README.md")
    assert gaps_of(project.json("restore", "before", status=3)) == [("denied", "new/__pycache__")]
    assert (project.read("README.md"), project.read("new/__pycache__/a.pyc")) == ("# project\n", "root's\n")


@as_user
def test_a_foreign_file_keeps_its_owner_if_we_may_write_to_it(project):
    project.ckpt("run", "sh", "-c", "echo a longer edit > shared")
    project.ckpt("undo")
    assert (project.read("shared"), (project / "shared").stat().st_uid) == ("root's\n", 0)


@as_user
def test_a_foreign_file_that_can_only_be_replaced_gets_a_note(project):
    project.sh("mv guarded aside; echo ours > guarded")
    project.ckpt("save", "before")
    project.sh("mv -f aside guarded")
    assert "You become the owner of 'guarded'" in project.ckpt("restore", "before").stdout
    assert project.read("guarded") == "ours\n"
