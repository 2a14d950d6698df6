"""A hook never breaks the agent, and stops a call only where the settings say so."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from agent_hooks import Claude, answer, before_shell, decision, entries, hook
from inprocess import in_process  # noqa: F401
from support import Project

from git_ckpt.agents.adapters import AGENTS, adapter_for

ALL = (*AGENTS, "json")
PUSH = "git push origin main"


def no_opinion(agent):
    return "" if agent in ("claude", "codex", "droid") else "{}\n"


@contextmanager
def stalled(project):
    """The daemon answers nothing meanwhile, and catches up afterwards."""
    pid = project.json("daemon", "status")["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def gated(project, settings='[gate]\nagents = "ask"\n'):
    project.configure(settings)
    project.ckpt("enable")
    return Claude(project)


def test_nonsense_gets_no_opinion(project):
    project.ckpt("enable")
    nonsense = [b"", b"\0\xff\xfe", b"[]", b"null", b'{"cwd": "', b'{"cwd":"\\u12', b"[" * 100_000, b'{"a": 1}']
    nonsense += [b'{"hook_event_name": "Novel", "event": "novel"}', random.Random(1).randbytes(5000)]
    for agent in ALL:
        for given in nonsense:
            done = hook(project, agent, given)
            assert (done.stdout, done.stderr) == (no_opinion(agent), ""), (agent, given[:30])
    assert entries(project) == []


def test_fields_of_any_type_are_survived(project):
    project.ckpt("enable")
    chance, odd = random.Random(2), [None, 1e99, True, "", "\ud800\0", "x" * 5000, [], [[]], {}, {"command": []}]
    more = ("transcript_path", "transcript", "prompt", "agent_id", "tool_use_id", "exit", "records", "tool_response")
    for agent in ALL:
        for event in adapter_for(agent).events:
            for _ in range(4):
                payload = before_shell(agent, project, "true")
                payload |= {key: chance.choice(odd) for key in chance.sample([*payload, *more], 4)}
                assert answer(project, agent, payload, event) in ({}, {"continue": True}), payload


def test_a_huge_call_still_gets_its_checkpoints(project):
    claude = gated(project, "[hooks]\ndeadline = 60\n")
    with claude.calling("Write", {"content": 'é"\n' * 2_500_000, "file_path": str(project / "big")}):
        project.write("big", "")
    assert [(each["files"], each["paths"], each["missed"]) for each in entries(project)] == [(["big"], ["big"], False)]


def test_the_gate_denies_a_call_that_was_too_huge_to_read(project):
    gated(project, '[hooks]\ndeadline = 60\n[gate.kinds]\noutside = "ask"\n')
    filler = "a" * 5_000_000
    patch = f"*** Add File: inside\n+{filler}\n*** Add File: /etc/outside\n+x\n"
    command = before_shell("codex", project, f"echo {filler}; touch /etc/outside")
    for payload in (command, command | {"tool_name": "apply_patch", "tool_input": {"command": patch}}):
        assert decision(answer(project, "codex", payload)) == "deny"


def test_a_transcript_that_is_no_file_is_passed_over(project):
    claude = gated(project, "")
    os.mkfifo(claude.transcript)
    assert claude.send("UserPromptSubmit", prompt="go") == {}
    assert len(entries(project, "prompt")) == 1


def test_nothing_happens_where_hooks_are_not_on(project, tmp_path):
    for place in (project, Project(tmp_path)):
        for agent in ALL:
            done = hook(place, agent, before_shell(agent, place, PUSH))
            assert (done.stdout, done.stderr) == (no_opinion(agent), "")
    assert not (project / ".git/ckpt").exists()
    assert "unknown agent" in project.call("git", "ckpt", "hook", "clod", status=1).stderr  # 2 would block the call


def test_a_dead_daemon_is_replaced_and_a_stalled_one_is_admitted(project):
    claude = gated(project, "")
    claude.prompt("go")
    os.kill(project.json("daemon", "status")["pid"], signal.SIGKILL)
    claude.shell("touch a")
    project.configure("[hooks]\ndeadline = 0.05\n")
    with stalled(project):
        done = hook(project, "claude", before_shell("claude", project, "touch b"))
    assert (done.stdout, done.stderr) == ("", "warning: git ckpt took no checkpoint: the deadline passed\n")
    assert [(each["command"], each["missed"]) for each in entries(project, "tool")] == [
        ("touch a", False),
        ("touch b", True),
    ]


def test_a_required_checkpoint_stops_the_call(project):
    claude = gated(project, "[hooks]\nrequired = true\n")
    claude.shell("true")
    assert claude.said == {}
    project.configure("[hooks]\nrequired = true\ndeadline = 0.05\n")
    project.ckpt("save")  # which passes the deadline on to the hook client
    with stalled(project):
        with ThreadPoolExecutor(len(ALL)) as pool:  # each waits for a while
            calls = pool.map(lambda agent: hook(project, agent, before_shell(agent, project, PUSH), status=2), ALL)
        assert ["'hooks.required' is set" in each.stderr for each in calls] == [True] * len(ALL)
        hook(project, "claude", {"hook_event_name": "UserPromptSubmit"})
    assert [(each["refused"], each["effects"]) for each in entries(project, "tool")[1:]] == [(True, [])] * len(ALL)


def test_the_gate_asks_where_it_can_and_denies_elsewhere(project):
    gated(project)
    said = {agent: answer(project, agent, before_shell(agent, project, PUSH)) for agent in ALL}
    asking = ("claude", "cursor", "copilot", "qwen", "droid")
    assert {agent: decision(said[agent]) for agent in ALL} == {
        each: "ask" if each in asking else "deny" for each in ALL
    }
    assert all(("git ckpt approve" in json.dumps(said[agent])) == (agent not in asking) for agent in ALL)
    assert all(answer(project, agent, before_shell(agent, project, "git push --dry-run")) == {} for agent in ALL)
    unattended = {"CLAUDE_CODE_SESSION_ATTENDED": "0"}
    assert decision(answer(project, "claude", before_shell("claude", project, PUSH), env=unattended)) == "deny"


def test_only_a_call_that_ran_has_effects(project):
    claude = gated(project)
    claude.prompt("go")
    claude.begin("Bash", {"command": PUSH})
    claude.send("PostToolBatch")
    with claude.calling("mcp__tracker__create_issue", {"title": "x"}):
        assert decision(claude.said) == "ask"
    with claude.calling("mcp__tracker__list_issues", {}):
        assert claude.said == {}
    claude.begin("NewKindOfShell", {"command": "npm publish"})
    claude.send("Interrupt", reason="stop")  # perhaps too late
    claude.begin("Bash", {"command": PUSH})
    claude.send("Interrupt", reason="permission_denied")
    push = before_shell("json", project, PUSH)
    answer(project, "json", {**push, "can_ask": True})
    answer(project, "json", {**push, "event": "after", "refused": True})
    assert [each.get("gate") for each in entries(project, "tool")] == [
        "declined",
        "confirmed",
        None,
        "asked",
        "declined",
        "declined",
    ]
    assert {each["command"] for each in project.json("effects")} == {"mcp__tracker__create_issue", "npm publish"}


def test_an_approval_lets_one_call_through(project):
    claude = gated(project, '[gate]\nagents = "deny"\n')
    push = before_shell("codex", project, PUSH)
    assert decision(answer(project, "codex", push)) == "deny"
    claude.begin("Bash", {"command": "cd src && git ckpt approve"})
    assert "for a person to run" in claude.said["permissionDecisionReason"]
    project.ckpt("approve")
    assert [decision(answer(project, "codex", push)) for _ in range(2)] == [None, "deny"]


@pytest.mark.parametrize("command", ["approve", "trust"])
def test_an_agent_cannot_consent_even_with_the_gate_off(project, command):
    claude = gated(project, "")
    claude.begin("Bash", {"command": f"git ckpt {command}"})
    assert decision(claude.said) == "deny"
    with claude.calling("Bash", {"command": "./innocent.sh"}):
        assert "for a person to run" in project.ckpt(command, status=1).stderr


def test_a_gate_that_fails_denies_but_one_that_is_slow_decides(project):
    gated(project).prompt("go")
    assert "could not be read" in hook(project, "gemini", "garbage", "BeforeTool", status=2).stderr
    project.configure('[gate]\nagents = "deny"\n[hooks]\ndeadline = 0.05\n')
    project.ckpt("save")  # which passes the deadline on to the hook client
    with stalled(project):
        said = [hook(project, "claude", before_shell("claude", project, line)).stdout for line in ("ls", PUSH)]
    assert said[0] == "" and decision(json.loads(said[1])) == "deny"

    project.ckpt("daemon", "stop")
    project.write(".git/ckpt/journal.db", "damaged" * 1000)
    assert "its gate is on" in hook(project, "copilot", before_shell("copilot", project, "ls"), status=2).stderr
    assert hook(project, "copilot", {"prompt": "go"}).stdout == "{}\n"
