"""Tasks, forks, sharing, maintenance, set-up and effects, driven from Python."""

import pytest
from support import Project

from git_ckpt import api


@pytest.fixture
def workspace(project, capfd):
    with api.open(project.root) as opened:
        yield opened
    assert capfd.readouterr() == ("", "")


def test_a_task_is_saved_checked_and_completed(project, workspace):
    workspace.task_save("auth", goal="Add login", check="echo looking; test -e done", artifacts=["README.md"])
    output = []
    failed = workspace.task_complete("auth", on_output=output.append)
    assert (failed.status, failed.checks[-1].exit, b"".join(output)) == ("open", 1, b"looking\n")

    project.write("done", "")
    resumed = workspace.task_resume()
    assert [(change.path, change.action) for change in resumed.changed] == [("done", "create")]
    assert (resumed.checks[0].stale, resumed.artifact_states) == (True, {"README.md": "unchanged"})
    assert api.to_json(resumed) == project.json("task", "resume")

    assert workspace.task_complete("auth").status == "completed"
    assert [each.event for each in workspace.task_log("auth")] == ["completed", "checked", "saved"]
    assert workspace.task_list(only_open=True) == []
    with pytest.raises(api.UsageError, match="lists"):
        workspace.task_save("other", decisions="one decision")


def test_a_fetched_check_runs_only_once_it_is_confirmed(project, workspace, tmp_path):
    remote = Project.create(tmp_path / "remote.git", "--bare")
    other = Project.create(tmp_path / "other").populate()
    workspace.task_save("auth", check="touch ran")
    assert [(item.name, item.sent) for item in workspace.push(str(remote.root)).items] == [("auth", True)]

    with api.open(other.root) as receiver:
        assert [(item.name, item.change) for item in receiver.fetch("../remote.git").items] == [("remote/auth", "new")]
        for confirm in (None, lambda _: False):
            with pytest.raises(api.CkptError, match="is not accepted"):
                receiver.task_verify("auth", confirm=confirm)
        assert not (other / "ran").exists()
        receiver.task_verify("auth", confirm=lambda command: command == "touch ran")
    assert (other / "ran").exists()


def test_a_checkpoint_becomes_a_fork_and_a_commit(project, workspace, tmp_path):
    project.write("new.txt", "new\n")
    project.ckpt("save", "work")
    fork = workspace.fork("work", "../copy")
    assert (fork.path, fork.branch, fork.verdict) == (str(tmp_path / "copy"), "copy", "exact")
    assert Project(tmp_path / "copy").snapshot() == project.snapshot()

    promoted = workspace.promote("work", message="Add a file")
    assert (promoted.branch, promoted.paths) == ("ckpt-work", ["new.txt"])
    assert project.git("rev-parse", "ckpt-work").strip() == promoted.commit


def test_the_store_is_checked_purged_and_removed(project, workspace):
    project.ckpt("save", "start")
    assert workspace.gc(dry_run=True).dropped == 0
    assert workspace.fsck().ok
    purged = workspace.purge([".env"])
    assert (purged.paths, purged.remains.in_workspace, purged.is_partial) == ([".env"], [".env"], False)

    with pytest.raises(api.CkptError, match="cannot be undone"):
        workspace.purge_all()
    assert workspace.purge_all(force=True).saved == 1
    assert not (project / ".git/ckpt").exists()
    assert workspace.task_list() == []  # the same object opens a new store


def test_hooks_are_installed_outside_a_repository_and_enabled_inside(workspace, home, tmp_path):
    (tmp_path / "plain").mkdir()
    with api.open(tmp_path / "plain") as nowhere:
        installed = nowhere.install("claude", user=True)
        assert (installed.path, installed.enabled) == (str(home / ".claude/settings.json"), False)
        assert nowhere.uninstall("claude").changed
        with pytest.raises(api.NoWorkspaceError):
            nowhere.enable()
        assert nowhere.enable(shadow=True).workspace == str(tmp_path / "plain")
    assert workspace.enable().contents.files_in_vault > 0
    assert not workspace.disable().enabled
    assert not workspace.daemon_status().running


def test_an_effect_is_predicted_listed_and_settled(project, workspace):
    assert [effect.kind for effect in workspace.explain_effects("git push").effects] == ["push"]
    project.ckpt("run", "--", "git", "push", "../nowhere", "main", status=128)
    (effect,) = workspace.effects()
    with pytest.raises(api.CkptError, match="no compensating action"):
        workspace.compensate(effect.entry)
    assert [each.kind for each in workspace.compensate(effect.entry, done=True).settled] == ["push"]
    assert workspace.effects() == []


@pytest.mark.parametrize("words", ["task list", "task log auth", "task resume", "gc", "fsck", "fork work", "enable"])
def test_quiet_prints_nothing_when_all_is_well(project, words):
    project.ckpt("save", "work")
    project.ckpt("task", "save", "auth", "--goal", "Add login")
    done = project.ckpt(*words.split(), "-q")
    assert (done.stdout, done.stderr) == ("", "")
