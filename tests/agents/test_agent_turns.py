"""Prompts and tool calls in the journal, and taking them back."""

import json
import re
import subprocess
import sys

import pytest
from agent_hooks import Claude, answer, entries
from hook_client import Session
from inprocess import actions, all_objects, in_process  # noqa: F401
from support import Project


@pytest.fixture
def claude(project):
    project.ckpt("install", "claude")
    return Claude(project)


def sources(report):
    return {change["path"]: change["sources"] for change in report["changes"]}


@pytest.mark.parametrize("daemon", ["1", "0"])
def test_a_turn_is_attributed_and_restored_exactly(project, claude, daemon):
    claude.options["env"] = {"GIT_CKPT_DAEMON": daemon}
    start = project.snapshot()
    assert claude.prompt("add a generator") == {}
    claude.write("tools/gen.sh", "mkdir build; echo x > build/out\n")
    project.write("notes.md", "mine\n")
    claude.shell("sh tools/gen.sh")

    prompt, edit, outside, shell = entries(project)
    assert (prompt["kind"], prompt["command"], prompt["turn"]) == ("prompt", "add a generator", prompt["id"])
    assert (edit["tool"], edit["files"], edit["source"]) == ("Write", ["tools/gen.sh"], "agent")
    assert (shell["command"], shell["paths"], shell["exit"]) == ("sh tools/gen.sh", ["build/out"], 0)
    for call in (edit, shell):
        assert (call["agent"], call["conversation"], call["prompt"]) == ("claude", "session-1", "add a generator")
        assert call["turn"] == prompt["id"] and "private" not in call
    assert outside["paths"] == ["notes.md"]
    report = project.json("restore", prompt["id"])
    assert sources(report) == {"tools/gen.sh": ["agent"], "build/out": ["shell"], "notes.md": ["outside"]}
    assert (report["verdict"], report["coverage"]) == ("exact", "full")
    assert project.snapshot() == start


def test_undo_takes_a_turn_and_revert_a_call(project, claude):
    start = project.snapshot()
    claude.prompt("first")
    claude.write("deep/er/one", "1\n")
    claude.stop()
    after_first = project.snapshot()
    claude.prompt("second")
    claude.write("two", "2\n")
    with claude.calling("Read", {"file_path": str(project / "two")}):
        pass
    claude.shell("true")
    claude.shell("echo 3 > three; rm .env")
    claude.stop()
    claude.prompt("only a question")
    assert re.sub(r"\d\d:\d\d", "TIME ", project.ckpt("log").stdout).splitlines() == [
        '#7 TIME   agent    claude: "only a question"',
        '#3 TIME   agent    claude: "second"',
        "  #4 TIME   agent    claude: Write",
        "                       two",
        "     (1 tool call changed nothing)",
        "  #6 TIME   shell    claude: echo 3 > three; rm .env",
        "                       .env, three",
        '#1 TIME   agent    claude: "first"',
        "  #2 TIME   agent    claude: Write",
        "                       deep/er/one",
    ]

    assert actions(project.json("revert", 4)) == {"two": "delete"}
    assert actions(project.json("undo")) == {"two": "create"}
    assert 'Undid #3 claude: "second" and its 3 tool calls' in project.ckpt("undo").stdout
    assert project.snapshot() == after_first
    project.ckpt("undo")
    assert project.snapshot() == start
    project.ckpt("redo")
    assert project.snapshot() == after_first


def test_failed_parallel_and_subagents_calls(project, claude):
    claude.prompt("go")
    edit = claude.begin("Edit", {"file_path": str(project / "src/util.py")})
    failing = claude.begin("Bash", {"command": "make"})
    project.write("src/util.py", "edited\n")
    project.write("half-made", "")
    claude.end(failing, "PostToolUseFailure", error="Exit code 2\nmake: no rule")
    claude.end(edit)
    with claude.calling("Agent", {"prompt": "help"}):
        inner = claude.begin("Bash", {"command": "touch helped"}, agent_id="helper")
        claude.send("PostToolBatch")  # the main agent's, which says nothing of the subagent's calls
        project.write("helped", "")
        claude.end(inner)
    found = [(each["paths"], each["exit"], each.get("subagent"), each["turn"]) for each in entries(project, "tool")]
    assert found == [(["src/util.py"], 0, None, 1), (["half-made"], 2, None, 1), (["helped"], 0, "helper", 1)]


def test_a_refused_call_is_not_blamed(project, claude):
    project.ckpt("save", "start")
    claude.prompt("go")
    claude.begin("Bash", {"command": "rm -rf src"})
    claude.shell("touch made")
    claude.stop()
    refused, ran = entries(project, "tool")
    assert (refused["paths"], refused["refused"], ran["paths"]) == ([], True, ["made"])

    # Refused or interrupted, and the person goes on by hand: there is no telling.
    claude.prompt("again")
    claude.begin("Edit", {"file_path": str(project / "README.md")})
    project.write("README.md", "by hand\n")
    claude.prompt("never mind")
    report = project.json("restore", "start", "--keep-outside")
    assert (sources(report), report["kept"], report["coverage"]) == ({"made": ["shell"]}, ["README.md"], "full")


def test_two_agents_are_told_apart(project, claude):
    def gemini(event, **fields):
        return answer(project, "gemini", {"session_id": "session-1", "hook_event_name": event, **fields})

    call = {"tool_name": "write_file", "tool_input": {"file_path": "theirs"}}
    claude.prompt("one")
    gemini("BeforeAgent", prompt="<hook_context>tasks</hook_context>\n\nother")
    gemini("BeforeTool", **call)
    with claude.calling("Bash", {"command": "generate"}):
        project.write("ours", "")
        project.write("theirs", "")
        gemini("AfterTool", **call)
        gemini("AfterAgent")
    found = [(each["agent"], each["prompt"], each["paths"]) for each in entries(project, "tool")]
    assert found == [("gemini", "other", ["theirs"]), ("claude", "one", ["ours"])]
    assert actions(project.json("undo")) == {"ours": "delete"}


def test_the_shell_that_started_an_agent_is_not_blamed(project, claude):
    project.ckpt("save", "start")
    with Session(project).running("claude"):
        claude.prompt("go")
        claude.shell("touch theirs")
        project.write("mine", "")
    assert sources(project.json("restore", "start")) == {"theirs": ["shell"], "mine": ["outside"]}


def test_a_call_lives_as_long_as_its_agent(project, claude):
    command = json.loads(project.read(".claude/settings.local.json"))["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    payload = json.dumps({"session_id": "short", "tool_name": "Bash", "tool_input": {"command": "sleep"}})
    script = (
        "import subprocess, sys; subprocess.run(sys.argv[1], shell=True, input=sys.argv[2].encode()); print(); input()"
    )
    words = [sys.executable, "-uc", script, f"({command}); true", payload]
    with subprocess.Popen(words, cwd=project.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()
        project.ckpt("save")
        assert entries(project, "tool")[0]["ended"] is None
        agent.communicate(b"\n")
    project.ckpt("save")
    assert entries(project, "tool")[0]["ended"] is not None


def test_hooks_that_run_twice_make_one_entry(project, claude):
    for _ in range(2):
        claude.send("UserPromptSubmit", prompt="go")
    call = claude.begin("Bash", {"command": "touch a"})
    claude.send("PreToolUse", **call)
    claude.send("PreToolUse", **{**call, "tool_use_id": "other"}, cursor_version="3.0")
    project.write("a", "")
    claude.end(call)
    claude.end(call)
    assert [(each["paths"], each["missed"]) for each in entries(project)] == [([], False), (["a"], False)]


def test_a_call_whose_beginning_was_not_heard_says_so(project, claude):
    project.write("a", "")
    claude.send("PostToolUse", tool_name="Bash", tool_input={"command": "touch a"}, tool_use_id="x")
    (call,) = entries(project, "tool")
    assert (call["missed"], call["paths"]) == (True, ["a"])


def test_a_call_is_journaled_in_the_workspace_that_it_reaches_into(project, claude, tmp_path):
    other = Project.create(tmp_path / 'oth"er é 🙂').populate()
    other.ckpt("enable")
    claude.prompt("go")
    claude.write(other / "README.md", "changed\n")
    assert [(each["files"], each["paths"]) for each in entries(project, "tool")] == [([str(other / "README.md")], [])]
    assert actions(other.json("undo")) == {"README.md": "modify"}


def test_the_next_hook_tells_of_a_restore_once(project, claude):
    claude.prompt("add a feature")
    claude.write("feature.py", "")
    project.ckpt("undo")
    assert Claude(project, "later").prompt("hello") == {}
    claude.begin("Read", {}, agent_id="helper")
    assert claude.said == {}
    assert claude.prompt("go on") == {
        "hookEventName": "UserPromptSubmit",
        "additionalContext": "git ckpt: the workspace was restored since you last looked, by `git ckpt undo`, which "
        "took back the turn 'add a feature'. This changed or removed: 'feature.py'. Earlier edits there may be gone, "
        "so read those files again before you build on them.",
    }
    assert claude.prompt("and on") == {}
    claude.shell("git ckpt redo")
    assert "which brought back the turn 'add a feature'" in claude.said["additionalContext"]


def test_open_tasks_are_told_at_the_start(project, claude):
    assert claude.send("SessionStart") == {}
    project.ckpt("task", "save", "login", "--goal", "replace the cookie")
    assert "- login: replace the cookie" in claude.send("SessionStart")["additionalContext"]


def test_secrets_stay_in_the_vault(project, claude):
    secret = "ghp_" + "s3cr3t" * 6
    claude.prompt(f"use {secret}")
    claude.shell(f"TOKEN={secret} touch a")
    claude.stop("unspeakable")
    project.ckpt("save")
    assert [each["command"] for each in entries(project)[:2]] == ["use ***", "TOKEN=*** touch a"]
    for file in (project / ".git").rglob("*"):
        assert not file.is_file() or "vault" in file.parts or secret.encode() not in file.read_bytes(), file
    assert not re.search(f"{secret}|unspeakable", all_objects(project))


def test_cursor_raises_two_events_for_one_call(project):
    def cursor(event, **fields):
        common = {"conversation_id": "c", "workspace_roots": [str(project.root)], "user_email": "me@example.com"}
        return answer(project, "cursor", {**common, "hook_event_name": event, **fields}, cwd="..")

    project.ckpt("install", "cursor")
    shell = {"tool_name": "Shell", "tool_input": {"command": "make"}, "tool_use_id": "1"}
    write = {"tool_name": "Write", "tool_input": {"file_path": "new"}, "tool_use_id": "2"}
    assert cursor("beforeSubmitPrompt", prompt="go") == {"continue": True}
    assert cursor("preToolUse", **shell) == cursor("beforeShellExecution", command="make") == {}
    project.write("made", "")
    cursor("afterShellExecution", command="make")
    cursor("postToolUse", **shell)
    cursor("preToolUse", **write)
    cursor("afterFileEdit", file_path=str(project.write("new", "")))
    cursor("postToolUse", **write)
    found = [(each["source"], each["paths"], each["missed"]) for each in entries(project, "tool")]
    assert found == [("shell", ["made"], False), ("agent", ["new"], False)]
    report = project.json("restore", "2^", "--conversation", status=3)  # it named no transcript
    assert [gap["kind"] for gap in report["gaps"]] == ["conversation"]
    rewound = report["conversation"]
    assert (rewound["resume"], rewound["prompt"], rewound["pending_call"]["input"]) == (None, "go", {"command": "make"})
    assert "'made', 'new'" in cursor("sessionStart")["additional_context"]


def test_any_harness_can_join_through_the_command(project):
    def send(event, **fields):
        payload = json.dumps({"version": 1, "agent": "mine", "conversation": "c", "event": event, **fields})
        return json.loads(project.call("git", "ckpt", "hook", "json", stdin=payload, cwd="src").stdout)

    project.ckpt("enable")
    call = {"id": "1", "tool": "patch", "files": ["util.py"]}
    assert send("prompt", prompt="go", records=[{"said": "before"}]) == send("before", call=call) == {}
    project.write("src/util.py", "")
    send("after", call=call, exit=0, records=[{"said": "later"}])
    (entry,) = entries(project, "tool")
    assert (entry["agent"], entry["source"], entry["paths"]) == ("mine", "agent", ["src/util.py"])
    copy = project.json("restore", "1", "--conversation")["conversation"]["transcript"]
    assert project.read(copy) == '{"said": "before"}\n'
    assert "'src/util.py'" in send("prompt", prompt="again")["context"]
