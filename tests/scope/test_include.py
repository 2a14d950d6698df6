"""`scope.include`: paths beyond the workspace, in every checkpoint."""

import json
import os
import random
import shutil
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
from hook_client import Session
from inprocess import actions, gaps, in_process, sh, tiers  # noqa: F401
from store_support import assert_sound, in_git, in_store
from support import Project, snapshot

from git_ckpt.restore.apply import Applier


def include(project, *paths):
    project.configure(f"[scope]\ninclude = {json.dumps([*map(str, paths)])}\n")


@pytest.fixture
def out(project, tmp_path):
    """A directory beside the workspace. Its `tool/` and `rc` are included, and `other` is not."""
    out = Project(tmp_path / "out")
    out.write("tool/settings", "token=outer-secret\n", 0o600)
    out.write("tool/plugins/a", "a\n")
    out.write("rc", "one\ntwo\nthree\nfour\nfive\n")
    out.write("other", "other\n")
    include(project, "../out/tool", out / "rc", out / "later")
    return out


def test_restore_and_undo_reach_what_is_included_and_nothing_beside_it(project, out):
    project.ckpt("save", "start")
    before = out.snapshot()
    entry = project.run("cd ../out; rm -r tool/plugins; echo x >tool/new; echo y >rc; echo z >later")
    out.write("other", "mine\n")
    changed = {f"{out.root}/{name}" for name in ("tool/plugins/a", "tool/new", "rc", "later")}
    assert set(entry["paths"]) == changed
    after = out.snapshot()

    report = project.json("restore", "start")
    assert {change["path"]: change["entries"] for change in report["changes"]} == {
        path: [entry["id"]] for path in changed
    }
    assert out.snapshot() == {**before, "other": after["other"]}
    assert project.json("undo")["verdict"] == "exact"
    assert out.snapshot() == after
    assert_sound(project)


def test_included_content_stays_out_of_git(project, out):
    saved = project.json("save")
    assert in_store(project, "outer-secret")
    assert not in_git(project, "outer-secret")
    assert project.git("rev-parse", f"{saved['commit']}^{{tree}}") == project.git("rev-parse", "HEAD^{tree}")


def test_a_fork_and_a_push_leave_included_paths_behind(project, out, tmp_path):
    project.ckpt("save", "start")
    out.write("rc", "later\n")
    project.ckpt("fork", "start", tmp_path / "fork")
    assert out.read("rc") == "later\n"
    remote = Project.create(tmp_path / "remote", "--bare")
    project.git("remote", "add", "origin", remote.root)
    project.ckpt("push", "origin", "start")
    objects = remote.git("cat-file", "--batch-all-objects", "--batch")
    assert "# project" in objects
    assert "outer-secret" not in objects
    assert str(out.root) not in objects


def test_undo_merges_with_a_later_edit(project, out):
    project.run("sed -i s/one/1/ ../out/rc")
    sh(project, "sed -i s/five/5/ ../out/rc")
    project.ckpt("undo")
    assert out.read("rc") == "one\ntwo\nthree\nfour\n5\n"


def test_scope_diff_show_and_log_name_included_paths(project, out):
    project.ckpt("save")
    entry = project.run("echo six >>../out/rc; echo more >>README.md")
    assert tiers(project, "../out/rc", f"{out.root}/tool/plugins/a", "../out/later", "../out/other") == {
        f"{out.root}/rc": "vault",
        f"{out.root}/tool/plugins/a": "vault",
        f"{out.root}/later": "absent",
        f"{out.root}/other": "skipped",
    }
    roots = {root["path"]: root["reason"] for root in project.json("scope")["tiers"]["vault"]["roots"]}
    assert roots[f"{out.root}/tool"] == roots[f"{out.root}/rc"] == "in scope.include"
    assert project.ckpt("diff", "--name-only").stdout == f"README.md\n{out.root}/rc\n"
    assert project.ckpt("diff", "--name-only", "--", ".").stdout == "README.md\n"
    patch = project.ckpt("show", entry["id"], "--", "../out").stdout
    assert "+++ b/../out/rc\n" in patch
    assert patch.endswith(" five\n+six\n")
    assert project.ckpt("show", f"{entry['id']}:../out/rc").stdout == out.read("rc")
    assert [each["id"] for each in project.json("log", "--", out / "rc")] == [entry["id"]]


def test_a_path_restore_keeps_to_its_side_of_the_boundary(project, out):
    project.ckpt("save", "start")
    project.run("echo x >../out/rc; echo x >../out/tool/settings; echo x >README.md")
    assert actions(project.json("restore", "start", "--", "*")) == {"README.md": "modify"}
    assert actions(project.json("restore", "start", "--", "../out/rc")) == {f"{out.root}/rc": "modify"}
    assert out.read("tool/settings") == "x\n"


def test_what_a_checkpoint_did_not_include_is_never_deleted(project, out):
    include(project)
    project.ckpt("save", "narrow")
    entry = project.run("printf '[scope]\\ninclude = [\"../out\"]\\n' >.git/ckpt/config.toml; echo x >made")
    assert entry["paths"] == ["made"]
    before = out.snapshot()
    assert project.ckpt("diff", "--name-only", "narrow").stdout == "made\n"
    assert actions(project.json("undo")) == {"made": "delete"}
    report = project.json("restore", "narrow")
    assert (report["changes"], report["mix"]) == ([], False)
    assert out.snapshot() == before


def test_only_what_both_include_is_restored(project, out):
    project.ckpt("save", "parts")
    include(project, out.root)
    project.ckpt("save", "whole")
    sh(project, "rm -r ../out/tool; echo x >../out/other")
    assert set(actions(project.json("restore", "parts"))) == {f"{out.root}/tool/{n}" for n in ("settings", "plugins/a")}
    assert out.read("other") == "x\n"

    include(project, out / "tool/plugins")
    sh(project, "echo x >../out/tool/plugins/a; echo x >../out/tool/settings")
    assert gaps(project.json("restore", "whole", status=3)) == [("excluded", str(out.root))]
    assert [out.read(name) for name in ("tool/plugins/a", "tool/settings", "other")] == ["a\n", "x\n", "x\n"]


def test_undo_leaves_what_is_no_longer_included(project, out):
    project.run("rm ../out/rc README.md")
    include(project)
    report = project.json("undo", status=3)
    assert (actions(report), gaps(report)) == ({"README.md": "create"}, [("excluded", f"{out.root}/rc")])
    assert not (out / "rc").exists()


def test_a_committed_include_counts_only_while_it_is_trusted(project, out):
    include(project)
    project.write(".ckpt.toml", '[scope]\ninclude = ["../out/tool"]\n')
    project.ckpt("save", "untrusted")
    assert not in_store(project, "outer-secret")
    project.ckpt("trust")
    project.ckpt("save", "trusted")
    assert in_store(project, "outer-secret")
    sh(project, "echo '# edited' >>.ckpt.toml; echo x >../out/tool/settings")
    assert gaps(project.json("restore", "trusted", status=3)) == [("excluded", f"{out.root}/tool")]
    assert out.read("tool/settings") == "x\n"


def test_missing_parents_come_back(project, out):
    project.ckpt("save", "start")
    before = out.snapshot()
    shutil.rmtree(out.root)
    project.ckpt("restore", "start")
    assert out.snapshot() == {path: found for path, found in before.items() if path != "other"}


def test_a_link_is_included_with_its_target(project, out, home):
    (home / ".rc").symlink_to(out / "other")
    include(project, "~/.rc")
    project.run("echo x >~/.rc; rm ~/.rc; ln -s ../out/other ~/.rc")
    project.ckpt("undo")
    assert (os.readlink(home / ".rc"), out.read("other")) == (str(out / "other"), "other\n")


def test_nothing_is_written_through_a_parent_that_became_a_link(project, out, tmp_path):
    project.ckpt("save", "start")
    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.write("rc", "another's\n")
    shutil.rmtree(out.root)
    out.root.symlink_to(elsewhere.root)
    assert {kind for kind, _ in gaps(project.json("restore", "start", status=3))} == {"excluded"}
    assert list(elsewhere.snapshot()) == ["rc"]
    assert elsewhere.read("rc") == "another's\n"


def test_a_directory_around_the_workspace_leaves_it_out(project, out, tmp_path):
    include(project, "..", ".git", "src", "/")
    project.ckpt("save", "start")
    assert project.run("echo x >src/app.py; echo x >../out/other")["paths"] == [f"{out.root}/other", "src/app.py"]
    project.ckpt("restore", "start")
    assert out.read("other") == "other\n"


def test_an_included_database_goes_with_its_log_and_is_not_replaced_while_open(project, out):
    include(project, out / "app.db")
    with closing(sqlite3.connect(out / "app.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        project.call("git", "ckpt", "save", "one")
        db.execute("INSERT INTO t VALUES (2)")
        report = json.loads(project.call("git", "ckpt", "restore", "--json", "one", status=3).stdout)
        assert ("database", f"{out.root}/app.db-wal") in gaps(report)
    project.ckpt("restore", "one")
    with closing(sqlite3.connect(out / "app.db")) as db:
        assert db.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_a_file_edited_during_the_restore_is_saved_first(project, out, monkeypatch):
    project.ckpt("save", "start")
    out.write("rc", "second\n")
    run = Applier.run
    monkeypatch.setattr(Applier, "run", lambda *args: (out.write("rc", "at the last moment\n"), run(*args))[1])
    safety = project.json("restore", "start")["safety"]
    assert project.ckpt("show", f"{safety}:../out/rc").stdout == "at the last moment\n"


KILLED_AT_RENAME = """
import os, signal, sys
from git_ckpt.cli.main import main
rename = os.rename
def dying(old, new, **options):
    if new == sys.argv[1].encode():
        os.kill(os.getpid(), signal.SIGKILL)
    rename(old, new, **options)
os.rename = dying
main(sys.argv[2:])
"""


@pytest.mark.parametrize("way", ["--continue", "--abort"])
@pytest.mark.parametrize("name", ["rc", "settings"])
def test_a_killed_restore_is_finished_or_taken_back(project, out, way, name):
    project.ckpt("save", "start")
    start = project.snapshot(), out.snapshot()
    sh(project, "echo x >README.md; cd ../out; echo x >rc; echo x >later; echo x >tool/settings; rm -r tool/plugins")
    left = project.snapshot(), out.snapshot()
    project.call(sys.executable, "-c", KILLED_AT_RENAME, name, "restore", "start", status=-signal.SIGKILL)
    assert (project.snapshot(), out.snapshot()) not in (start, left)
    project.ckpt("restore", way)
    assert (project.snapshot(), out.snapshot()) == (start if way == "--continue" else left)


def test_hooks_see_every_change_that_a_full_scan_would(project, out):
    project.ckpt("enable")
    session, chance, seen = Session(project), random.Random(6), {}
    out.write("../swap", "away=$(mktemp -d ../away.XXXX) && mv tool $away && cp -a $away/tool tool")
    moves = [
        "echo {n} >rc",
        "rm -f rc",
        "mkdir -p tool/d{n}/e && echo {n} >tool/d{n}/e/f",
        "for f in tool/*/e/f; do echo {n} >>$f; done",
        "sh ../swap && echo {n} >tool/settings",
        "rm -rf later; mkdir later; echo {n} >later/x",
        "rm -rf later; echo {n} >later",
        "chmod 7{n}0 tool",
    ]
    for n, move in enumerate(chance.sample(moves * 2, 16)):
        session.type("cd ../out; " + move.format(n=n % 8))
        seen[project.json("log", "-n", "1")[0]["id"]] = out.snapshot()
    assert {entry["kind"] for entry in project.json("log") if entry["paths"]} == {"command"}
    for id, wanted in seen.items():
        project.ckpt("restore", id)
        assert snapshot(out.root) == wanted
