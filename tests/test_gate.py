"""The approval gate. The one effect that really happens here is a file written in the test's own HOME."""

import fcntl
import os
import signal

import pytest
from hook_client import Session
from inprocess import in_process  # noqa: F401
from shells import CTRL_C, CTRL_Z, SHELLS
from support import Project

from git_ckpt import gate
from git_ckpt.capture import recording
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import ToolEntry
from git_ckpt.workspace import Workspace

pytest_plugins = "shells"

CANCELLED = 77
ALONE = {"start_new_session": True}  # with no terminal, even when the tests are run from one
QUESTION = r"Run it\? \[y/N\] "


def set_gate(project, toml, deadline=30):
    project.configure(f"[hooks]\ndeadline = {deadline}\n[gate]\n{toml}\n")


def enable_gate(project, toml, **options):
    set_gate(project, toml, **options)
    project.ckpt("enable")
    return Session(project)


def decisions(project):
    return [(each["gate"], len(each["effects"])) for each in reversed(project.json("log")) if "gate" in each]


@pytest.fixture
def ws(project):
    with Workspace(discover(str(project.root))) as opened:
        yield opened


def call(ws, subject, *, can_ask=False, directory=""):
    """Begins an agent's tool call, with this process as the agent."""
    verdict = gate.review(ws, gate.AGENTS, subject, f"{ws.repo.root}/{directory}", can_ask=can_ask)
    entry = gate.begin(
        ws, verdict, ToolEntry(source="shell", command="a call"), lambda entry: recording.begin(ws, entry, os.getpid())
    )
    return verdict, entry


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_asks_before_any_of_the_line_runs(shell, project, terminal, home):
    enable_gate(project, 'shell = "ask"')
    term, line = terminal(shell), "touch first; touch ~/outside"
    for answer in ("n\r", "\r", CTRL_C, CTRL_Z + "\r", "y\r"):
        assert not (project / "first").exists() and not (home / "outside").exists()
        term.send(line + "\r")
        assert "git ckpt: writes outside the workspace: ~/outside (outside)" in term.expect(QUESTION)
        term.send(answer)
        term.prompt()
    assert (project / "first").exists() and (home / "outside").exists()
    term.run("touch harmless")
    assert (project / "harmless").exists()
    assert decisions(project) == [("declined", 0)] * 4 + [("confirmed", 1)]
    assert [each["command"] for each in project.json("effects")] == [line]
    assert not any(each["missed"] for each in project.json("log"))


@pytest.mark.parametrize("shell", SHELLS)
def test_approve_lets_a_denied_line_through_once(shell, project, terminal, home):
    enable_gate(project, 'shell = "deny"')
    term, line = terminal(shell), "echo once >> ~/outside"
    assert "git ckpt denied this: writes outside the workspace" in term.run(line)
    assert line in term.run("git ckpt approve")
    term.run("echo other >> ~/outside", line, line)
    assert (home / "outside").read_text() == "once\n"
    assert decisions(project) == [("denied", 0), ("denied", 0), ("approved", 1), ("denied", 0)]


def test_run_asks_once_and_a_private_line_is_asked_about(project, terminal, home):
    enable_gate(project, 'shell = "ask"')
    term = terminal("bash", "HISTCONTROL=ignorespace")
    for line, answer in [
        ("git ckpt run -- touch ~/a", "no"),
        ("git ckpt run -- touch ~/b", "YES"),
        (" touch ~/c", "n"),
    ]:
        term.send(line + "\r")
        term.expect(QUESTION)
        term.send(answer + "\r")
        term.prompt()
    assert [name for name in "abc" if (home / name).exists()] == ["b"]
    assert len(project.json("effects")) == 1


def test_run_is_denied_when_nobody_is_there(project, home):
    set_gate(project, 'shell = "ask"')
    words = ("git", "ckpt", "run", "--", "touch", str(home / "outside"))
    assert "nobody is there to ask" in project.call(*words, status=1, **ALONE).stderr
    assert not (home / "outside").exists() and project.json("effects") == []
    assert "(gate: denied)" in project.ckpt("log").stdout

    (held,) = project.json("approve", "--list")
    assert project.json("approve", held["entry"]) == held
    assert "not waiting" in project.ckpt("approve", held["entry"], status=1).stderr
    assert "no command is waiting" in project.ckpt("approve", status=1).stderr
    project.call(*words, cwd="src", status=1, **ALONE)
    project.call(*words, **ALONE)
    assert (home / "outside").exists()


@pytest.mark.parametrize("env", [{}, {"GIT_CKPT_DAEMON": "0"}], ids=["daemon", "no daemon"])
def test_each_kind_has_its_mode_from_the_next_line_on(project, env):
    enable_gate(project, "")
    session = Session(project, env=env)
    session.begin("git push", **ALONE)
    set_gate(project, 'shell = "ask"\nkinds.push = "off"\nkinds.publish = { shell = "deny" }')
    assert "nobody is there to ask" in session.begin("kubectl delete pod x", status=CANCELLED, **ALONE).stderr
    assert "nobody" not in session.begin("git push; npm publish", status=CANCELLED, **ALONE).stderr
    assert "cannot be parsed" in session.begin("echo 'open", status=CANCELLED, **ALONE).stderr
    session.begin("git push", **ALONE)
    assert [each["command"] for each in project.json("effects")] == ["git push"] * 2


def test_a_denial_in_one_workspace_cancels_the_line_in_another(project, tmp_path):
    other = Project.create(tmp_path / "other").populate()
    enable_gate(other, 'shell = "deny"')
    session = enable_gate(project, "")
    session.begin("git push; cd ../other && git push", status=CANCELLED, **ALONE)
    assert (project.json("effects"), decisions(other)) == ([], [("denied", 0)])
    assert project.json("log")[0]["ended"]
    session.begin("ls ../other; git push", **ALONE)
    assert (len(project.json("effects")), other.json("effects")) == (1, [])


@pytest.mark.parametrize("obstacle", ["lock", "stopped daemon"])
def test_a_slow_checkpoint_denies_nothing_and_lets_nothing_by(project, obstacle):
    session = enable_gate(project, 'shell = "deny"')
    with session.running("true"):
        pid = project.json("daemon", "status")["pid"]
    enable_gate(project, 'shell = "deny"', deadline=0.2)
    with open(project / ".git/ckpt/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX) if obstacle == "lock" else os.kill(pid, signal.SIGSTOP)
        assert "took no checkpoint" in session.begin("ls", **ALONE).stderr
        assert "pushes to a remote" in session.begin("git push", status=CANCELLED, **ALONE).stderr
    os.kill(pid, signal.SIGCONT)
    assert (decisions(project), project.json("effects")) == ([("denied", 0)], [])


def test_a_broken_gate_denies_but_leaves_a_way_out(project):
    session = enable_gate(project, 'shell = "ask"')
    project.write(".git/ckpt/journal.db", "not a database" * 100)
    for line in ("git push", "ls", "git ckpt log; git push", "cdx"):
        assert "could not check the line" in session.begin(line, status=CANCELLED, **ALONE).stderr
    for line in ("git ckpt fsck\n", "cd ..", "exit", "GIT_CKPT_UNCHECKED=1 vi .git/ckpt/config.toml"):
        session.begin(line, **ALONE)
    project.ckpt("fsck", status=None)
    session.begin("ls", **ALONE)


def test_an_agent_is_asked_where_it_can_be(project, ws):
    set_gate(project, 'agents = "ask"\nkinds.publish = "deny"')
    subjects = ["ls", "git push", ["sh", "-c", "git push"], "git ckpt run -- git push", "git push && npm publish"]
    subjects += [gate.Tool("github/get_issue"), gate.Tool("github/create_issue")]
    for can_ask, held in ((True, "ask"), (False, "deny")):
        actions = [gate.review(ws, gate.AGENTS, each, ws.repo.root, can_ask=can_ask).action for each in subjects]
        assert actions == ["run", held, held, held, "deny", "run", held]
    assert gate.review(ws, gate.SHELL, "git push", ws.repo.root, can_ask=True).action == "run"

    gate.confirm(ws.store, ws.journal, call(ws, "git push", can_ask=True)[1])
    gate.withdraw(ws.store, ws.journal, call(ws, "git push", can_ask=True)[1])
    assert decisions(project) == [("confirmed", 1), ("declined", 0)]


def test_an_approval_is_for_one_exact_call_and_lapses(project, ws):
    set_gate(project, 'agents = "deny"\nshell = "deny"')
    tool = gate.Tool("github/create_issue", '{"title": "a"}')
    call(ws, tool)
    project.ckpt("approve")
    assert call(ws, tool._replace(arguments="{}"))[0].action == call(ws, tool, directory="src")[0].action == "deny"
    verdict, entry = call(ws, tool)
    recording.end(ws, entry, 0)
    assert (verdict.action, call(ws, tool)[0].action) == ("run", "deny")

    verdict, _ = call(ws, "git push")
    project.ckpt("approve")
    assert gate.review(ws, gate.SHELL, "git push", ws.repo.root, can_ask=True).action == "deny"
    approval = project / f".git/ckpt/approved/{verdict.key}"
    os.utime(approval, (0, approval.stat().st_mtime - gate.LIFETIME))
    assert call(ws, "git push")[0].action == "deny"


def test_an_agent_cannot_approve_or_trust(project, ws):
    project.write(".ckpt.toml", '[gate]\nagents = "off"\n')
    for line in ("git ckpt approve", "cd src && sudo git -C .. ckpt trust", "sh -c 'git-ckpt approve 3'"):
        verdict, _ = call(ws, line, can_ask=True)
        assert (verdict.action, verdict.key) == ("deny", "")
    assert gate.assess(ws, gate.AGENTS, "git ckpt disable", ws.repo.root).action == "run"
    set_gate(project, 'agents = "deny"')
    assert gate.assess(ws, gate.AGENTS, "git ckpt disable", ws.repo.root).action == "deny"

    call(ws, "git push")
    _, running = call(ws, "./a-script-that-does-it")
    for command in ("approve", "trust"):
        assert "for a person to run" in project.call("git", "ckpt", command, status=1).stderr
    recording.end(ws, running, 0)
    project.ckpt("approve")
    project.ckpt("trust")


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(f"echo {'a' * 140_000}; git push", id="long"),
        pytest.param(f"echo {'a' * 300_000}; git push", id="longer than the classifier reads"),
        pytest.param(f"echo {'a' * 2_000_000}; git push", id="longer than the client sends"),
        pytest.param(f"{' ' * 2_000_000}git push", id="blank as far as the client sends"),
        pytest.param("echo \0; git push", id="with a NUL"),
        pytest.param("true; " * 2500 + "git push", id="too many commands"),
        pytest.param("nice " * 20 + "git push", id="too deep"),
        pytest.param(f"x='echo {'a' * 70_000}; git push'; eval \"$x\"", id="a huge variable"),
    ],
)
def test_no_end_of_a_line_runs_unchecked(project, line):
    """Only pushes are gated here, so the kind `unknown` does not hold it."""
    session = enable_gate(project, 'kinds.push = "ask"')
    assert "nobody is there to ask" in session.begin(line, status=CANCELLED, **ALONE).stderr


def test_a_cut_line_is_neither_approvable_nor_a_way_out(project):
    session, line = enable_gate(project, 'shell = "deny"'), f"cd {'a' * 2_000_000}; git push"
    assert "git ckpt approve" not in session.begin(line, status=CANCELLED, **ALONE).stderr
    assert project.json("approve", "--list") == []
    project.ckpt("daemon", "stop")
    project.write(".git/ckpt/journal.db", "not a database" * 100)
    assert "could not check the line" in session.begin(line, status=CANCELLED, **ALONE).stderr


def test_with_the_gate_off_a_cut_line_runs_and_its_effects_are_unknown(project):
    enable_gate(project, "").begin(f"echo {'a' * 2_000_000}; git push", **ALONE)
    assert [each["kind"] for each in project.json("log")[0]["effects"]] == ["unknown"]


def test_run_and_agents_are_asked_about_what_was_not_read_whole(project, ws):
    set_gate(project, 'kinds.push = "deny"')
    script = "true; " * 2500 + "git push"
    assert "to check all of it" in project.call("git", "ckpt", "run", "sh", "-c", script, status=1, **ALONE).stderr
    actions = [gate.review(ws, gate.AGENTS, script, ws.repo.root, can_ask=each).action for each in (True, False)]
    assert actions == ["ask", "deny"]
