"""Effects in the journal and in reports, and taking them back."""

import pytest
from hook_client import Session
from inprocess import in_process  # noqa: F401

PUSH = ("git", "push", "--quiet", "origin", "HEAD:refs/heads/shared")


@pytest.fixture
def remote(project, tmp_path):
    """Tells which branches a remote in the test's own directory has."""
    project.git("init", "--quiet", "--bare", str(tmp_path / "remote.git"))
    project.git("remote", "add", "origin", str(tmp_path / "remote.git"))
    project.ckpt("save", "start")
    return lambda: [line.rpartition("/")[2] for line in project.git("ls-remote", "--heads", "origin").splitlines()]


def push(project):
    return project.json("run", "--", *PUSH)["id"]


def standing(project, *since):
    return [(each["entry"], each["kind"]) for each in project.json("effects", *since)]


def test_explain_runs_nothing(project):
    project.configure('[gate.kinds]\npush = { agents = "deny" }\n')
    assert project.json("effects", "--explain", "touch ran; git push")["effects"] == [
        {"kind": "push", "reason": "pushes to a remote", "rule": "git-push", "gate": {"shell": "off", "agents": "deny"}}
    ]
    assert project.ckpt("effects", "--explain", "git push; rm ~/\x1b").stdout == (
        "push       pushes to a remote (rule git-push, agents: deny)\n"
        "outside    deletes outside the workspace: ~/\\e (rule outside-delete)\n"
    )
    assert project.ckpt("effects", "--explain", "git push -n").stdout == "No effect recognised.\n"
    assert not (project / "ran").exists()
    project.ckpt("effects", "--explain", "git", "push", status=2)


def test_no_restore_is_exact_over_an_effect(project, remote):
    entry = push(project)
    project.ckpt("save", "later")
    assert remote() == ["shared"]
    assert project.json("effects") == [
        {"entry": entry, "kind": "push", "command": " ".join(PUSH), "reason": "pushes to a remote"}
    ]
    assert (standing(project, "start"), standing(project, "later")) == ([(entry, "push")], [])
    assert project.json("scope", "start")["effects"] == project.json("effects")
    assert project.json("restore", "later")["verdict"] == "exact"
    project.ckpt("restore", "start", "--strict", status=1)
    report = project.json("restore", "start", status=3)
    assert (report["verdict"], report["effects"]) == ("partial", project.json("effects"))


def test_a_compensation_runs_only_when_asked_for(project, remote):
    project.configure('[compensate]\npush = "false"\ngit-push = "git push -q origin :shared && touch undone"\n')
    entry = push(project)
    project.ckpt("save", "between")
    project.ckpt("restore", "start", status=3)
    assert project.json("compensate", entry, "--dry-run")["actions"] == ["git push -q origin :shared && touch undone"]
    assert remote() == ["shared"]

    project.ckpt("compensate", entry, cwd="src")
    action = project.json("log")[0]
    assert (remote(), action["compensates"], action["paths"]) == ([], entry, ["undone"])
    assert standing(project) == []
    assert project.json("restore", "start")["verdict"] == "exact"
    # That checkpoint was taken while the branch was there, and it no longer is.
    assert [each["entry"] for each in project.json("restore", "between", status=3)["effects"]] == [action["id"]]
    assert "already compensated" in project.ckpt("compensate", entry, status=1).stderr


def test_a_failed_or_missing_action_settles_nothing(project, remote, home):
    entry = project.run(f"{' '.join(PUSH)}; touch ~/note")["id"]
    assert "no compensating action is configured" in project.ckpt("compensate", entry, status=1).stderr
    project.configure('[compensate]\npush = "exit 4"\n')
    assert "exited with 4" in project.ckpt("compensate", entry, status=1).stderr
    assert sorted(standing(project)) == [(entry, "outside"), (entry, "push")]

    project.configure('[compensate]\noutside = "rm ~/note"\n')
    assert [each["kind"] for each in project.json("compensate", entry, status=3)["effects"]] == ["push"]
    assert (standing(project), (home / "note").exists()) == ([(entry, "push")], False)
    project.ckpt("compensate", entry, "--done")
    assert (standing(project), remote()) == ([], ["shared"])
    assert project.json("log")[0]["command"] == f"compensate {entry} --done"
    assert "no recorded effect" in project.ckpt("compensate", 1, status=1).stderr
    assert "no entry" in project.ckpt("compensate", 999, status=1).stderr


def test_journal_text_reaches_an_action_only_as_data(project, home):
    project.configure('[compensate]\noutside = \'printf "%s\\n" "$CKPT_COMMAND" "$CKPT_RULE" $CKPT_BEFORE > ~/told\'\n')
    entry = project.json("run", "--", "touch", f"{home}/$(touch pasted); touch pasted")
    project.ckpt("compensate", entry["id"])
    command, rule, commit = (home / "told").read_text().splitlines()
    assert (command, rule, project.git("cat-file", "-t", commit)) == (entry["command"], "outside-write", "commit")
    assert not (project / "pasted").exists()


def test_typed_lines_are_classified_whole_and_stored_redacted(project):
    project.configure("[hooks]\ndeadline = 30\n")
    project.ckpt("enable")
    session, token = Session(project), "ghp_" + "a1" * 18
    # Only the hooks are called: none of these lines runs.
    for line in [f'DO="git push"; $DO; rm ~/{token}', " rm ~/private-name", "git ckpt run -- git push", "ls"]:
        with session.running(line):
            pass
    session.end("npm publish")  # its begin was missed
    session.settle()
    assert [(each["command"], each["reason"]) for each in project.json("effects")] == [
        ('DO="git push"; $DO; rm ~/***', "deletes outside the workspace: ~/***"),
        ('DO="git push"; $DO; rm ~/***', "pushes to a remote"),
        ("(not recorded)", "deletes outside the workspace"),
        ("npm publish", "publishes a package, or changes a published one"),
    ]
    stored = b"".join(path.read_bytes() for path in (project / ".git/ckpt").rglob("*") if path.is_file())
    assert token.encode() not in stored and b"private-name" not in stored


def test_a_line_that_the_shell_kept_private_leaves_effects_unknown(project):
    project.configure("[hooks]\ndeadline = 30\n")
    project.ckpt("enable")
    project.ckpt("save", "start")
    session = Session(project)
    for line, coverage in [(" ls", "full"), ("\n", "some")]:
        with session.running(line):
            pass
        assert project.json("restore", "start", "--dry-run")["coverage"] == coverage
