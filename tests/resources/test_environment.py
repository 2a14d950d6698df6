"""A state is captured in the environment of the command that it precedes, and a failure is said at once."""

import json
import os

import pytest
from agent_hooks import before_shell, hook
from hook_client import Session
from shells import SHELLS
from store_support import in_store

from git_ckpt import gate
from git_ckpt.capture import recording
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.resources.captures import latest_failures
from git_ckpt.workspace import Workspace

pytest_plugins = "shells"

SETTINGS = """
[[state]]
name = "counter"
capture = 'cat "../$COUNTER"'
restore = 'cat >"../$COUNTER"'
rule = "bump"

[[rule]]
id = "bump"
kind = "other"
match = "bump"
"""
FAILED = "warning: git ckpt: state 'counter' was not captured: its capture command exited with 1: "


@pytest.fixture(autouse=True)
def counters(project, tmp_path, monkeypatch):
    """`bump` changes the file beside the workspace that `COUNTER` names."""
    project.write("../bin/bump", '#!/bin/sh\necho bumped >"../$COUNTER"\n', 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    project.configure(SETTINGS)
    for name in ("a", "b"):
        project.write(f"../{name}", name)


@pytest.fixture
def ws(project):
    with Workspace(discover(str(project.root))) as opened:
        yield opened


def captured_before(ws, line, **variables):
    """The content that is captured before a line, or the reason why none is. The line is not run."""
    verdict = gate.assess(ws, gate.SHELL, line, ws.repo.root)
    environment = {**os.environ, **variables}
    entry = gate.begin(
        ws, verdict, CommandEntry(), lambda new: recording.moment(ws, new, os.getpid()), environment=environment
    )
    capture = entry.states["counter"]
    return capture.problem or b"".join(ws.store.vault.chunks(bytes.fromhex(capture.blob))).decode()


def newest_capture(ws):
    capture = ws.journal.with_states()[-1].states["counter"]
    return b"".join(ws.store.vault.chunks(bytes.fromhex(capture.blob))).decode()


def test_what_a_line_does_to_a_variable_is_followed(project, ws):
    project.write("package.json", json.dumps({"scripts": {"plain": "bump", "own": "cross-env COUNTER=b bump"}}))
    project.write("Makefile", "up:\n\tbump\n")
    project.write("plain.env", "COUNTER='b'\n")
    project.write("exporting.env", "# settings\nexport COUNTER=b\n")
    from_b = [
        *("COUNTER=b bump", "export COUNTER=b; bump", "COUNTER=b; bump", "env COUNTER=b bump", "COUNTER=$OTHER bump"),
        *('export "COUNTER=b" && bump', "COUNTER=b sh -c 'bump 1'", "COUNTER=b npm run plain", "npm run own"),
        *("make up COUNTER=b", "set -gx COUNTER b; and bump", "typeset -x COUNTER=b; bump", ". ./exporting.env; bump"),
        *("unset COUNTER; set -a; source plain.env; set +a; bump", "COUNTER=b bump; COUNTER=b bump"),
        ["env", "COUNTER=b", "bump"],
    ]
    from_a = ["bump", "COUNTER=b true; bump", "(export COUNTER=b); bump", "bump; export COUNTER=b", "X=$(date) bump"]
    for wanted, lines in (("b", from_b), ("a", from_a)):
        for line in lines:
            assert captured_before(ws, line, COUNTER="a", OTHER="b") == wanted, line
    for line in ("unset COUNTER; bump", "env -u COUNTER bump", "env -i bump", "set -e COUNTER; bump"):
        assert captured_before(ws, line, COUNTER="a").startswith("its capture command exited with 1"), line
    assert captured_before(ws, "COUNTER=b; bump").startswith("its capture command exited with 1")  # it is not exported


def test_a_line_whose_target_is_not_certain_is_not_captured(ws):
    unknown = "the value that the line gives COUNTER cannot be known before it runs"
    assert captured_before(ws, "COUNTER=$(lookup) bump", COUNTER="a") == unknown
    assert (
        captured_before(ws, "bump; COUNTER=b bump", COUNTER="a")
        == "the line's commands point it at more than one place"
    )


def test_a_line_cannot_choose_the_programs_that_capture(project, ws):
    project.write("own/cat", "#!/bin/sh\necho own\n", 0o755)
    assert captured_before(ws, f"PATH={project.root}/own:$PATH bump", COUNTER="a") == "a"


def test_the_last_failure_of_each_state_is_known(ws):
    assert latest_failures(ws.journal, ws.config) == []
    reason = captured_before(ws, "bump", COUNTER="missing")
    assert latest_failures(ws.journal, ws.config) == [("counter", ws.journal.newest().id, reason)]
    captured_before(ws, "bump", COUNTER="a")
    assert latest_failures(ws.journal, ws.config) == []


def test_a_capture_goes_back_only_where_it_came_from(project):
    entry = project.run("COUNTER=a bump")["id"]
    words = "git", "ckpt", "restore", "--state", f"{entry}^"
    assert f"set the variables that #{entry} had" in project.call(*words, env={"COUNTER": "b"}, status=1).stderr
    project.call(*words, env={"COUNTER": "a"})
    assert (project.read("../a"), project.read("../b")) == ("a", "b")


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_passes_on_its_variables_and_shows_a_failure(shell, terminal, enabled, ws):
    enabled.configure(SETTINGS)
    term = terminal(shell)
    term.run("true")  # the daemon starts without the variable
    assert FAILED in term.run("bump")
    assert "warning" not in term.run("export COUNTER=a", "bump")
    assert newest_capture(ws) == "a"
    assert "warning" not in term.run("COUNTER=b bump")
    assert newest_capture(ws) == "b"


def test_an_agents_hook_passes_on_its_variables_and_shows_a_failure(project, ws):
    project.ckpt("enable")
    done = hook(project, "claude", before_shell("claude", project, "bump 1"))
    assert done.stderr.startswith(FAILED)
    assert json.loads(done.stdout) == {"systemMessage": done.stderr.rstrip()}
    done = hook(project, "cursor", before_shell("cursor", project, "bump 2"))
    assert (done.stderr.startswith(FAILED), done.stdout) == (True, "{}\n")
    assert hook(project, "claude", before_shell("claude", project, "bump 3"), env={"COUNTER": "a"}).stderr == ""
    assert newest_capture(ws) == "a"


@pytest.mark.parametrize("daemon", ["1", "0"])
def test_the_environment_is_not_stored(project, ws, daemon):
    project.configure(SETTINGS.replace("'cat \"", '\'echo "$API_TOKEN" >&2; cat "'))
    project.ckpt("enable")
    variables = {"GIT_CKPT_DAEMON": daemon, "COUNTER": "a", "UNUSED": "plain-value", "API_TOKEN": "hunter2"}
    Session(project, env=variables).type("bump")
    assert newest_capture(ws) == "a"
    assert Session(project, env={**variables, "COUNTER": "missing"}).begin("bump").stderr.startswith(FAILED)
    assert not in_store(project, "plain-value")
    assert not in_store(project, "hunter2")
