"""Clients that we did not write list a checkpoint, read its files and diff it; and `difftool` starts the user's."""

import json
import os
import re
import subprocess
from pathlib import Path

import pexpect
import pygit2
import pytest
from inprocess import in_process  # noqa: F401

ONE, TWO = "refs/ckpt/saved/one", "refs/ckpt/saved/two"
NODE_PATH = os.environ.get("GIT_CKPT_TEST_NODE_PATH", "")  # .ci/programs sets it


@pytest.fixture
def saved(project):
    project.ckpt("save", "one")
    project.run("echo second > README.md; echo new > untracked.txt; rm src/util.py; echo KEY=2 > .env")
    project.ckpt("save", "two")
    return project


@pytest.fixture(params=["as written", "after git gc"])
def stored(request, saved):
    if request.param == "after git gc":
        saved.git("gc", "--quiet", "--prune=now")
    return saved


def test_libgit2(stored):
    repo = pygit2.Repository(stored.root)
    assert [name for name in repo.references if "ckpt" in name] == ["refs/ckpt/auto", ONE, TWO]
    commit = repo.revparse_single(TWO)
    assert (commit.parent_ids[0], commit.message_trailers["Ckpt-Entry"]) == (repo.head.target, "3")
    assert (commit.tree["untracked.txt"].data, ".env" in commit.tree) == (b"new\n", False)
    diff = repo.diff(ONE, TWO)
    changes = {delta.new_file.path: delta.status_char() for delta in diff.deltas}
    assert changes == {"README.md": "M", "src/util.py": "D", "untracked.txt": "A"}
    assert "-# project\n+second\n" in diff.patch
    automatic = [repo[each.oid_new].tree["README.md"].data for each in repo.references["refs/ckpt/auto"].log()]
    assert automatic == [b"second\n", b"# project\n"]


def test_isomorphic_git(stored, needs):
    if not os.path.isdir(f"{NODE_PATH}/isomorphic-git"):
        pytest.skip("needs isomorphic-git in GIT_CKPT_TEST_NODE_PATH")
    script = Path(__file__).with_name("isomorphic_git.cjs")
    seen = json.loads(stored.call(needs("node"), script, ONE, TWO, env={"NODE_PATH": NODE_PATH}).stdout)
    assert (seen["names"], seen["parents"][0]) == (["one", "two"], stored.git("rev-parse", "HEAD"))
    assert seen["message"].startswith("checkpoint two\n\nCkpt-Format: 1\n")
    assert sorted(seen["changed"]) == [
        ["README.md", "# project\n", "second\n"],
        ["src/util.py", "def util(): ...\n", None],
        ["untracked.txt", None, "new\n"],
    ]


@pytest.mark.parametrize(
    "arguments, steps",
    [
        ("--no-walk --glob=refs/ckpt/saved", [(r"checkpoint (one.*checkpoint two|two.*checkpoint one)", "")]),
        (f"show --first-parent {TWO}", [(r"-# project.*\+second.*\+new", "")]),
        (TWO, [("checkpoint two", "t"), ("untracked.txt", "jj\r"), ("second", "")]),
    ],
)
def test_tig(saved, needs, arguments, steps):
    variables = {**os.environ, "TERM": "vt100"}
    with pexpect.spawn(f"{needs('tig')} {arguments}", cwd=saved.root, env=variables, dimensions=(80, 120)) as tig:
        for awaited, keys in steps:
            tig.expect(awaited)
            tig.send(keys)


def shown_by(tool):
    """Configures a diff tool that prints what it is given, and fails if the repository is locked meanwhile."""
    return ["-c", "diff.tool=mine", "-c", f"difftool.mine.cmd=flock -n .git/ckpt/lock true && {tool}"]


def test_difftool_shows_each_file_ignored_ones_too(saved):
    saved.write("README.md", "third\n")
    output = saved.git(*shown_by('cat "$LOCAL" "$REMOTE"'), "ckpt", "difftool", "-y", "one", cwd="src")
    assert output.split("\n") == ["KEY=first-secret", "KEY=2", "# project", "third", "def util(): ...", "new"]
    assert saved.ckpt("difftool", "-y", "-x", "cat", "one", "two", "--", "README.md").stdout == "# project\nsecond\n"
    assert saved.ckpt("difftool", "-y", "-x", "echo", "two", "two").stdout == ""
    assert "KEY=2" not in saved.git("cat-file", "--batch-all-objects", "--batch")


def test_difftool_on_directories_leaves_no_copy(saved):
    output = saved.git(*shown_by('diff -rq "$LOCAL" "$REMOTE" || :'), "ckpt", "difftool", "-d", "one", "two")
    directory = re.search(r"(/\S+)/old/", output)[1]
    assert output.replace(directory, "").split("\n") == [
        "Files /old/.env and /new/.env differ",
        "Files /old/README.md and /new/README.md differ",
        "Only in /old: src",
        "Only in /new: untracked.txt",
    ]
    assert not os.path.exists(directory)
    done = subprocess.run(["git-ckpt", "difftool", "-y", "-t", "nonesuch", "one"], cwd=saved.root, capture_output=True)
    assert (done.returncode, b"nonesuch" in done.stderr) == (1, True)


def test_difftool_names_each_file_and_gives_a_command_the_directories(saved):
    asked = saved.call("git-ckpt", "difftool", "--prompt", "-x", "false", "one", "two", stdin="n\n" * 4).stdout
    assert re.findall(r"Viewing \((.*)\): '(.*)'", asked)[-1] == ("4/4", "untracked.txt")
    assert "README.md" in saved.ckpt("difftool", "-d", "-x", "ls", "one", "two").stdout
