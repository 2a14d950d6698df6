"""The corners of each agent's protocol: events with no end, prompts that no person sent, and borrowed hooks."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from agent_hooks import Claude, answer, before_shell, decision, entries, hook
from inprocess import actions, in_process  # noqa: F401

from git_ckpt.agents import cutting
from git_ckpt.agents.adapters import adapter_for
from git_ckpt.agents.adapters.base import Original, Place

PUSH = "git push origin main"
NOTIFICATION = "<task-notification>\n<status>completed</status>\n</task-notification>"


@pytest.fixture
def gated(project):
    project.configure('[gate]\nagents = "ask"\n')
    project.ckpt("enable")


def test_a_notification_carries_on_the_turn_and_a_failure_ends_it(project):
    project.ckpt("enable")
    claude = Claude(project)
    claude.prompt("go")
    running = claude.begin("Bash", {"command": "touch one"})
    claude.send("UserPromptSubmit", prompt=NOTIFICATION)
    project.write("one", "")
    claude.end(running)
    claude.stop()
    claude.send("UserPromptSubmit", prompt="a timer went off", source="system")
    claude.shell("touch two")
    claude.begin("Bash", {"command": "never-ran"})
    claude.send("StopFailure", error="rate_limit")
    assert all(each["ended"] for each in entries(project))
    assert actions(project.json("undo")) == {"one": "delete", "two": "delete"}
    claude.send("UserPromptSubmit", prompt=NOTIFICATION, source="user")
    assert [each["command"] for each in entries(project, "prompt")] == ["go", NOTIFICATION]


def test_records_that_claude_writes_ahead_do_not_move_the_cut():
    claude, start = adapter_for("claude"), datetime(2026, 1, 1, tzinfo=timezone.utc)

    def record(second, kind, content=None, **fields):
        stamp = (start + timedelta(seconds=second)).isoformat(timespec="milliseconds")
        return json.dumps({"type": kind, "timestamp": stamp, "message": {"content": content}, **fields}) + "\n"

    def use(second, id):
        return record(second, "assistant", [{"type": "tool_use", "id": id}])

    def result(second, id):
        return record(second, "user", [{"type": "tool_result", "tool_use_id": id}])

    lines = [
        record(3, "call-started", toolUseId="a"),
        record(7, "queue-operation"),
        record(1, "user", "go"),
        use(2, "a"),
        record(7, "call-started", toolUseId="b"),
        result(4, "a"),
        record(5, "assistant", "waiting"),
        record(5.5, "user", NOTIFICATION, origin={"kind": "task-notification"}),
        use(6, "b"),
        result(8, "b"),
    ]
    content = "".join(lines).encode()

    def fork_at(second, *, forwards):
        at = cutting.end_of_late_records(claude, content, 0, start.timestamp(), start.timestamp() + second)
        cut = content[: cutting.nearest_end(claude, content, 0, at, forwards=forwards)]
        (fork,) = claude.fork(Original("old", "/p/old.jsonl", "/w", cut), Place("new", "/w", "/s")).files.values()
        return [lines.index(line) for line in fork.decode().splitlines(keepends=True)]

    assert fork_at(2.5, forwards=False) == [1, 2]
    assert fork_at(3.5, forwards=True) == [0, 1, 2, 3, 5]
    assert fork_at(6.5, forwards=False) == [0, 1, 2, 3, 5, 6, 7]
    assert fork_at(7.5, forwards=True) == list(range(10))


def test_a_skills_command_is_gated_and_counts_as_run(project, gated):
    claude = Claude(project)
    claude.prompt("/release")

    def inline(command):
        return claude.send(
            "PreSkillShellCommand", tool_name="Bash", tool_input={"command": command}, tool_use_id=command
        )

    assert "git ckpt approve" in inline(PUSH)["permissionDecisionReason"]
    project.ckpt("approve")
    assert inline(PUSH) == inline("./stamp") == {}
    project.write("stamped", "")
    claude.send("PostToolBatch")
    assert [each.get("refused", False) for each in entries(project, "tool")] == [True, False, False]
    report = project.json("undo", status=3)
    assert (actions(report), [each["command"] for each in report["effects"]]) == ({"stamped": "delete"}, [PUSH])
    assert "its gate is on" in hook(project, "claude", "garbage", "PreSkillShellCommand", status=2).stderr


def test_codex_cannot_open_a_shell_to_type_past_the_gate(project, gated):
    def said(agent, line):
        return answer(project, agent, before_shell(agent, project, line))

    for line in ("bash", "cd src && /bin/zsh -l", "env A=1 python3 -q", "python -i x.py", "cat | sh", "node -"):
        assert "whatever is typed into it" in json.dumps(said("codex", line)), line
    project.ckpt("approve")
    assert said("codex", "node -") == {}
    for line in ("bash x.sh", "sh -c ls", "python --version", "python -m pytest", "echo ls | sh", "node <<END\n1\nEND"):
        assert said("codex", line) == {}, line
    assert said("claude", "bash") == {}


def test_cursor_is_told_no_where_it_would_take_a_question_for_yes(project, gated):
    def general(tool, input):
        payload = {"conversation_id": "c", "cwd": str(project.root), "tool_name": tool, "tool_input": input}
        return decision(answer(project, "cursor", payload, "preToolUse"))

    assert general("Write", {"file_path": "/etc/motd"}) == general("Novel", {"command": "npm publish"}) == "deny"
    assert general("Shell", {"command": PUSH}) == general("MCP:create_issue", {}) == "ask"


@pytest.mark.parametrize(
    ("event_key", "session_key"), [("hookEventName", "sessionId"), ("hook_event_name", "session_id")]
)
def test_vscodes_agent_runs_two_sets_of_hooks_and_is_recorded_once(project, event_key, session_key):
    def vscode(event, copilots_name, **fields):
        payload = {"timestamp": "2026-01-01T00:00:00.000Z", event_key: event, session_key: "s", **fields}
        first, second = answer(project, "copilot", payload, copilots_name), answer(project, "claude", payload, event)
        assert first == second
        return first

    def terminal(line, id):
        return {"tool_name": "run_in_terminal", "tool_input": {"command": line}, "tool_use_id": id}

    project.configure('[gate]\nagents = "deny"\n')
    project.ckpt("enable")
    edits = {"replacements": [{"filePath": str(project / name)} for name in ("README.md", "src/util.py")]}
    edit = {"tool_name": "multi_replace_string_in_file", "tool_input": edits, "tool_use_id": "1"}
    vscode("UserPromptSubmit", "userPromptSubmitted", prompt="go")
    assert vscode("PreToolUse", "preToolUse", **edit) == {}
    project.write("README.md", "edited\n")
    vscode("PostToolUse", "postToolUse", **edit)
    denial = vscode("PreToolUse", "preToolUse", **terminal(PUSH, "2"))["hookSpecificOutput"]
    assert (denial["hookEventName"], denial["permissionDecision"]) == ("PreToolUse", "deny")
    project.ckpt("approve")
    assert vscode("PreToolUse", "preToolUse", **terminal(PUSH, "3")) == {}
    assert [(each["agent"], each["paths"], each.get("gate")) for each in entries(project)] == [
        ("vscode-chat", [], None),
        ("vscode-chat", ["README.md"], None),
        ("vscode-chat", [], "denied"),
        ("vscode-chat", [], "approved"),
    ]
    assert entries(project, "tool")[0]["files"] == ["README.md", "src/util.py"]


def test_a_sandboxs_placeholders_are_no_part_of_the_workspace(project):
    project.write(".mcp.json", "{}\n")
    project.ckpt("save", "start")
    (project / ".mcp.json").unlink()
    project.write(".claude/settings.json", "{}\n")
    project.write(".zshrc", "")
    for name in (".bashrc", ".mcp.json", "src/.gitmodules", ".claude/agents"):
        project.write(name, "", 0o444)
    (project / ".git/NOTES_MERGE_WORKTREE").mkdir()
    assert sorted(project.json("status")["changed"]) == [".claude/settings.json", ".mcp.json", ".zshrc"]
    (project / ".bashrc").unlink()
    project.write(".bashrc", "real\n", 0o444)
    report = project.json("restore", "start", "--", ".bashrc", ".mcp.json")
    assert (actions(report), project.read(".mcp.json")) == ({".bashrc": "delete", ".mcp.json": "modify"}, "{}\n")
    assert project.json("restore", "start", "-n")["git_files"] == []
