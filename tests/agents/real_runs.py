"""The real agents, headless, against a scripted model. tests/agents/run runs these; the ordinary tests do not."""

import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pexpect
import pytest
import recorder
from model_mock import ERROR, Call, Model
from programs import PROGRAMS
from support import Project

from git_ckpt.agents import rewind
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.git.repository import discover
from git_ckpt.platform.installation import client_words
from git_ckpt.restore import revisions
from git_ckpt.workspace import Workspace

OBSERVE = "git ckpt run --observe --"
GENERATOR = "mkdir -p build; echo generated > build/out.txt\n"


class Agent:
    def __init__(self, program, project):
        self.program, self.project, self.model = program, project, Model()
        self.tools = PROGRAMS[program](self.model.url)
        self.name = self.tools.name
        self.settings = Path(project.json("install", self.name)["path"])

    @contextmanager
    def recorded_as(self, name):
        """With --record, saves what the hooks are given meanwhile."""
        if not os.environ.get("PYTEST_RECORD_AGENTS"):
            yield
            return
        scratch, client = self.project.root.parent, client_words()[0]
        log = scratch / "hooks.jsonl"
        script = f'#!/bin/sh\nexec {sys.executable} {recorder.__file__} {log} {self.project.root} {client} "$@"\n'
        stand_in = self.project.write(scratch / "git-ckpt-hook", script, 0o755)
        self.settings.write_text(self.settings.read_text().replace(client, str(stand_in)))
        yield
        recorder.save(name, log, scratch)

    def say(self, prompt, *replies, start=None, cwd=None, status=0):
        """Runs one turn, and returns the requests that the model got. `start` is the line that starts the agent."""
        if self.name == "droid" and self.tools.resume in (start or ""):
            pytest.skip("Droid asks Factory's service for a session that it resumes")
        self.model.scripts[prompt], self.model.requests = list(replies), []
        *before, last = (start or self.name).split(" && ")
        wrapper = f"{OBSERVE} " if last.startswith(OBSERVE) else ""
        words = self.tools.headless(shlex.split(last.removeprefix(wrapper)), prompt)
        line = " && ".join([*map(self.tools.preparing, before), wrapper + shlex.join(words)])
        self.project.call("sh", "-c", line, env=self.tools.environment, cwd=cwd or "", status=status)
        return self.model.requests

    def generate(self, prompt="add-generator"):
        write = self.tools.write(self.project / "generator.sh", GENERATOR)
        return self.say(prompt, [write], [self.tools.shell("sh generator.sh")])

    def entries(self):
        return self.project.json("log")[::-1]

    def entry(self, command):
        return next(entry for entry in self.entries() if entry["command"] == command)

    def resumption(self):
        """The line that goes on with the last conversation."""
        id = next(entry for entry in self.project.json("log") if "conversation" in entry)["conversation"]
        return f"{self.name} {self.tools.resume}{id}"


@pytest.fixture(params=PROGRAMS)
def agent(request, project, needs):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through tests/agents/run"
    needs(PROGRAMS[request.param].name)
    agent = Agent(request.param, project)
    yield agent
    agent.model.shutdown()
    agent.model.server_close()


def spoken(request):
    """The conversation that the model was sent, without the agent's instructions and its list of tools."""
    return json.dumps([request.body.get(key) for key in ("messages", "contents", "input")])


def test_restore_is_exact_and_attributes_both(agent, project):
    agent.say("warm-up")  # some agents add files of their own to a project
    project.ckpt("save", "start")
    start = project.snapshot()
    agent.generate()
    assert project.read("build/out.txt") == "generated\n"

    report = project.json("restore", "start")
    assert (report["verdict"], report["coverage"]) == ("exact", "full")
    sources = {change["path"]: change["sources"] for change in report["changes"]}
    assert sources == {"generator.sh": ["agent"], "build/out.txt": ["shell"]}
    assert project.snapshot() == start

    (request,) = agent.say("go-on", start=agent.resumption())
    assert "git ckpt restore start" in request.text and "'generator.sh', " in request.text


def test_failed_parallel_and_delegated_calls(agent, project):
    tools = agent.tools
    agent.model.scripts["help-out"] = [[tools.shell("echo helped > helper.txt")]]
    with agent.recorded_as(agent.program):
        agent.say(
            "do-everything",
            [tools.write(project / "generator.sh", GENERATOR)],
            [tools.shell("sh generator.sh")],
            [tools.write(project / "README.md/impossible", "never\n")],
            [tools.shell("echo l > left.txt"), tools.shell("echo r > right.txt; exit 3")],
            *tools.delegate("help-out"),
        )

    (prompt,) = [entry for entry in agent.entries() if entry["kind"] == "prompt"]
    calls = [entry for entry in agent.entries() if entry["kind"] == "tool"]
    assert {(each["turn"], each["agent"], each["missed"]) for each in calls} == {(prompt["id"], agent.name, False)}
    assert all(each["ended"] for each in calls)
    assert agent.entry("echo r > right.txt; exit 3")["exit"] == (None if agent.name == "codex" else 3)
    assert agent.entry("echo helped > helper.txt")["paths"] == ["helper.txt"]
    undone = project.json("undo")
    assert {change["path"] for change in undone["changes"]} == set(recorder.WATCHED)


def test_restored_conversations_end_where_they_should(agent, project, home):
    agent.say("first-words")
    write = agent.tools.write(project / "generator.sh", GENERATOR)
    agent.say("second-words", [write], [agent.tools.shell("sh generator.sh")], start=agent.resumption())
    original = agent.resumption()
    marks = ("FIRST-WORDS", "second-words", "echo generated", "sh generator.sh", "SECOND-WORDS")

    def heard(prompt, start):
        (request,) = agent.say(prompt, start=start)
        return [mark for mark in marks if mark in spoken(request)]

    call, prompt = agent.entry("sh generator.sh")["id"], agent.entry("second-words")["id"]
    before_call = project.json("restore", f"{call}^", "--conversation")["conversation"]
    assert (project / "generator.sh").exists() and not (project / "build").exists()
    assert before_call["prompt"].strip('"') == "second-words"
    assert before_call["pending_call"]["input"]["command"] == "sh generator.sh"
    assert heard("third", before_call["resume"]) == list(marks[:3])

    after_call = project.json("restore", call, "--conversation")["conversation"]
    assert heard("fourth", after_call["resume"]) == list(marks[:4])
    before_prompt = project.json("restore", prompt, "--only-conversation")["conversation"]
    assert heard("fifth", before_prompt["resume"]) == list(marks[:1])
    assert "this conversation was rewound" in agent.model.requests[0].text
    assert heard("sixth", original) == list(marks)


def test_a_conversation_rewound_to_its_first_prompt_can_be_started(agent, project):
    agent.generate()
    rewound = project.json("restore", agent.entry("add-generator")["id"], "--conversation")["conversation"]
    (request,) = agent.say("try-again", start=rewound["resume"])
    assert "generator" not in spoken(request)


def test_open_tasks_are_told_at_the_start(agent, project):
    project.ckpt("task", "save", "login", "--goal", "replace-the-cookie")
    (request,) = agent.say("hello")
    assert "replace-the-cookie" in request.text
    assert agent.entry("hello")["kind"] == "prompt"


def test_a_missed_checkpoint_stops_a_call_only_if_required(agent, project):
    project.ckpt("daemon", "stop")
    journal = project / ".git/ckpt/journal.db"
    journal.write_bytes(b"damaged" * 1000)
    agent.say("carry-on", [agent.tools.shell("touch first")])
    assert (project / "first").exists()

    project.write(".git/ckpt/hook-settings", "required=1\n")
    requests = agent.say("hold-on", [agent.tools.shell("touch second")])
    assert not (project / "second").exists()
    assert agent.name == "copilot" or "hooks.required" in requests[-1].text


@pytest.fixture
def remote(project, tmp_path):
    """A remote on disk, and the gate set to ask."""
    remote = Project.create(tmp_path / "remote.git", "--bare")
    project.git("remote", "add", "origin", str(remote.root))
    project.configure('[gate]\nagents = "ask"\n')
    return remote


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_the_gate_asks_on_a_terminal(agent, project, remote, home):
    known = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["dummy"], "rejected": []},
        "projects": {str(project.root): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(known))
    for prompt, key, outcome in [("refuse-it", "\x1b", "Interrupted"), ("accept-it", "\r", "ACCEPT-IT")]:
        agent.model.scripts[prompt] = [[agent.tools.shell("git push origin main")]]
        words = [prompt, "--permission-mode", "default", "--allowedTools", "Bash"]
        environment = {**os.environ, **agent.tools.environment, "TERM": "xterm"}
        with pexpect.spawn("claude", words, cwd=project.root, env=environment, timeout=60) as terminal:
            terminal.expect(r"ckpt:\S*\s*pushes")
            terminal.delaybeforesend = 2  # it ignores keys that come as its question appears
            terminal.send(key)
            terminal.expect(outcome)
            terminal.send("/exit")
            terminal.send("\r")
            terminal.expect(pexpect.EOF)
        assert bool(remote.git("for-each-ref")) == bool(project.json("effects")) == (prompt == "accept-it")
    assert [each["gate"] for each in agent.entries() if each["kind"] == "tool"] == ["declined", "confirmed"]


def test_the_gate_holds_a_push_until_it_is_approved(agent, project, remote):
    project.ckpt("save", "start")
    push = agent.tools.shell("git push origin main")
    requests = agent.say("publish", [push], [agent.tools.shell("git ckpt approve")], [push])
    assert remote.git("for-each-ref") == ""
    assert "git ckpt approve" in json.dumps(requests[1].body) and "for a person to run" in requests[2].text
    assert project.json("effects") == []

    project.ckpt("approve")
    agent.say("once-more", [push])
    assert "refs/heads/main" in remote.git("for-each-ref")
    assert [each["command"] for each in project.json("restore", "start", status=3)["effects"]] == [
        "git push origin main"
    ]


SCRIPT = ": > ../notes.txt; rm -r ../photos; echo made > made.txt\n"


def _undo_an_observed_turn(agent, project, tmp_path, start=None):
    """A script, which names nothing in its line, does damage outside while a person edits a file."""
    beside = Project(tmp_path)
    beside.write("notes.txt", "notes\n")
    beside.write("photos/one.jpg", "photo\n")
    os.mkfifo(pipe := project / ".git/pipe")
    project.write("script.sh", f"{SCRIPT}cat {pipe}")

    def edit():
        with pipe.open("w"):  # which waits until the script reads it
            project.write("README.md", "a person's edit\n")

    agent.say("warm-up")
    threading.Thread(target=edit, daemon=True).start()
    calls = [agent.tools.write(project / "written.txt", "written\n")], [agent.tools.shell('sh script.sh # it\'s "$0"!')]
    agent.say("clean-up", *calls, start=start)
    assert beside.read("notes.txt") == ""
    (call,) = [
        entry for entry in agent.entries() if "script.sh" in (entry["command"] or "") and entry["kind"] == "tool"
    ]
    assert (call["observed"], call["blind_spots"], call["paths"]) == ("full", [], ["made.txt"])

    report = project.json("undo")
    assert (report["verdict"], report["observed"]) == ("exact", "full")
    assert (beside.read("notes.txt"), beside.read("photos/one.jpg")) == ("notes\n", "photo\n")
    assert not (project / "made.txt").exists() and not (project / "written.txt").exists()
    assert project.read("README.md") == "a person's edit\n"


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_claude_starts_its_commands_under_the_observer(agent, project, tmp_path):
    project.ckpt("install", "claude", "--observe")
    _undo_an_observed_turn(agent, project, tmp_path)

    lines = ["cd src && echo l | tee left.txt", "cat > right.txt <<'END'\nr\nEND\nexit 3"]
    agent.say("in-parallel", [*map(agent.tools.shell, lines)])
    assert [(agent.entry(line)["observed"], agent.entry(line)["exit"]) for line in lines] == [("full", 0), ("full", 3)]


def test_an_agent_that_is_wrapped_in_the_observer(agent, project, tmp_path):
    _undo_an_observed_turn(agent, project, tmp_path, start=f"{OBSERVE} {agent.name}")


def test_a_conversation_goes_on_in_another_worktree(agent, project, tmp_path):
    agent.generate()
    other = tmp_path / "other"
    project.git("worktree", "add", "--quiet", "--detach", str(other))
    with Workspace(discover(str(project.root))) as ws:
        point = rewind.locate(ws, revisions.resolve(ws, str(agent.entry("sh generator.sh")["id"])))
        resume = rewind.fork(ws, point, str(other)).resume
    requests = agent.say("over-there", [agent.tools.shell("touch here")], start=resume)
    assert "sh generator.sh" in spoken(requests[0])
    assert (other / "here").exists() and not (project / "here").exists()


def test_recording_goes_on_after_git_clean(agent, project):
    shell = agent.tools.shell
    agent.say("tidy-up", [shell("git clean -fdx; sleep 3")], [shell("touch after")])
    assert agent.entry("touch after")["paths"] == ["after"] and agent.entry("git clean -fdx; sleep 3")["exit"] in (
        0,
        None,
    )
    assert project.json("install", agent.name)["changed"] is False
    project.ckpt("undo")
    assert (project / ".env").exists() and not (project / "after").exists()


def test_starting_in_a_subdirectory(agent, project):
    agent.say("below", [agent.tools.shell("touch one")], cwd="src")
    assert bool(project.json("log")) == adapter_for(agent.name).is_read_from_above
    if not project.json("log"):
        project.ckpt("install", agent.name, "--user")
        agent.say("once-more", [agent.tools.shell("touch two")], cwd="src")
        assert agent.entry("touch two")["paths"] == ["src/two"]


SWITCHES = {
    "claude": (".claude/settings.json", {"disableAllHooks": True}),
    "gemini": (".gemini/settings.json", {"hooksConfig": {"disabled": ["git-ckpt"]}}),
    "copilot": (".copilot/settings.json", {"disableAllHooks": True}),
    "qwen": (".qwen/settings.json", {"disableAllHooks": True}),
    "droid": (".factory/settings.json", {"hooksDisabled": True}),
}


@pytest.mark.parametrize("agent", SWITCHES, indirect=True)
def test_the_setting_that_status_names_does_turn_the_hooks_off(agent, project, home):
    path, switch = SWITCHES[agent.name]
    others = json.loads((home / path).read_text()) if (home / path).exists() else {}
    project.write(home / path, json.dumps(others | switch))
    assert agent.say("hello") and project.json("log") == []
    assert str(home / path) in project.json("status")["problems"][0]


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_status_knows_when_codex_trusts_the_hooks(agent, project, home):
    assert "not trusted or have turned off" in project.json("status")["problems"][0]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], cwd=project.root, **pipes) as server:
        for id, method, params in [
            (1, "initialize", {"clientInfo": {"name": "test", "version": "1"}}),
            (2, "hooks/list", {"cwds": [str(project.root)]}),
        ]:
            print(json.dumps({"id": id, "method": method, "params": params}), file=server.stdin, flush=True)
            reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == id)
    with open(home / ".codex/config.toml", "a") as config:
        for hook in reply["result"]["data"][0]["hooks"]:
            config.write(f'hooks.state."{hook["key"]}".trusted_hash = "{hook["currentHash"]}"\n')
    assert project.json("status")["problems"] == []
    project.call("codex", "exec", "hello")
    assert agent.entry("hello")["agent"] == "codex"


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_codex_gets_no_shell_to_type_into(agent, project, remote):
    requests = agent.say("type-it", [Call("exec_command", {"cmd": "bash", "tty": True, "login": False})])
    assert "whatever is typed into it" in requests[-1].text


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_claudes_skill_and_background_subagent_in_a_worktree(agent, project, remote):
    shell = agent.tools.shell
    for name, command in [("stamp", "echo stamped > left.txt"), ("ship", "git push origin main")]:
        project.write(f".claude/skills/{name}/SKILL.md", f"---\ndescription: {name}\n---\nOutput: !`{command}`\n")
    project.commit()
    agent.model.scripts["help-out"] = [[shell("sleep 5; echo helped > helper.txt")]]
    agent.model.scripts["<task-notification>"] = [[shell("echo r > right.txt")], ERROR]
    task = {"description": "help", "prompt": "help-out", "subagent_type": "general-purpose", "isolation": "worktree"}
    with agent.recorded_as("claude-background"):
        replies = [Call("Skill", {"skill": "stamp"})], [Call("Skill", {"skill": "ship"})], [Call("Agent", task)]
        agent.say("delegate", *replies, status=None)
    assert remote.git("for-each-ref") == "" and agent.entry("git push origin main")["gate"] == "denied"
    assert [each["command"] for each in agent.entries() if each["kind"] == "prompt"] == ["delegate"]

    before_call = f"{agent.entry('echo r > right.txt')['id']}^"
    report = project.json("undo")
    (other,) = report["worktrees"]
    assert [change["path"] for change in report["changes"]] == ["left.txt", "right.txt"]
    assert [change["path"] for change in other["report"]["changes"]] == ["helper.txt"]
    rewound = project.json("restore", before_call, "--only-conversation")["conversation"]
    (request,) = agent.say("go-on", start=rewound["resume"])
    assert "<task-notification>" in spoken(request) and "echo r > right.txt" not in spoken(request)


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_claudes_sandbox_leaves_no_placeholder_in_a_checkpoint(agent, project, needs):
    needs("bwrap")
    needs("socat")
    project.write(".claude/settings.json", json.dumps({"sandbox": {"enabled": True}}))
    shell, background = agent.tools.shell, Call("Bash", {"command": "sleep 8", "run_in_background": True})
    requests = agent.say("boxed", [shell("ls -l .bashrc; git ckpt save inside")], [background], [shell("touch made")])
    assert "crw-rw-rw-" in requests[1].text and "Saved inside" in requests[1].text
    changed = {path for entry in agent.entries() for path in entry["paths"]}
    assert changed == {".claude/settings.json", "made"}
