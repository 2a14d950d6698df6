"""Owners, extended attributes, ACLs and `sudo`. tests/restore/test_permissions.py has the cases that are not root's."""

import os

import pytest
from inprocess import in_process, sh  # noqa: F401

USER = 12345

pytestmark = pytest.mark.xfail(os.geteuid() != 0, reason="only root can make another user's files", run=False)


def owned_by_root(project):
    return sh(project, "find . -user 0").split()


def test_a_rewritten_file_keeps_its_owner_its_xattrs_and_its_acl(project, needs):
    needs("setfacl")
    sh(project, f"ln -s src link; chown -h {USER}:{USER + 1} README.md link; setfacl -m u:{USER + 2}:r README.md")
    sh(project, f"chmod u+s README.md; setfacl -d -m u:{USER}:rw src")
    os.setxattr(project / "README.md", "user.note", b"kept")
    describe = "getfacl -n README.md src/app.py; stat -c '%u %g %a' README.md link"
    before = sh(project, describe)
    project.run(f"echo edited | tee README.md src/app.py; ln -sfn . link; chown -h {USER}:{USER + 1} link")
    project.ckpt("undo")
    assert project.read("README.md") == "# project\n"
    assert sh(project, describe) == before
    assert os.getxattr(project / "README.md", "user.note") == b"kept"


def test_a_new_file_inherits_its_directorys_group_and_acl(project, needs):
    needs("setfacl")
    sh(project, f"chgrp {USER} src; chmod g+s src; setfacl -d -m u:{USER}:rw src")
    project.run("rm src/app.py")
    project.ckpt("undo")
    assert (project / "src/app.py").stat().st_gid == USER
    assert f"user:{USER}:rw-" in sh(project, "getfacl -n src/app.py")


@pytest.fixture
def under_sudo(project, monkeypatch):
    """The project is another user's, and we are root with the variable by which git recognises `sudo`."""
    sh(project, f"echo new > new; chown -R {USER}:{USER} .")
    monkeypatch.setenv("SUDO_UID", str(USER))
    return project


def test_sudo_leaves_nothing_that_belongs_to_root(under_sudo):
    for words in (["save", "first"], ["enable"], ["status"], ["gc"], ["fsck"], ["purge", "new"], ["save", "second"]):
        under_sudo.ckpt(*words)
        assert owned_by_root(under_sudo) == [], words
    under_sudo.run("rm -r src .env node_modules")
    under_sudo.ckpt("undo")
    assert under_sudo.read("src/util.py") == "def util(): ...\n"
    assert owned_by_root(under_sudo) == []


def test_sudo_mends_a_store_that_a_killed_root_has_left(under_sudo):
    under_sudo.ckpt("save")
    sh(under_sudo, "chown -R 0 .git/ckpt")
    under_sudo.ckpt("status")
    assert owned_by_root(under_sudo) == []
