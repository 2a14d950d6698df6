"""Replays what the real agents sent. tests/agents/run makes the recordings."""

import json
import re
from datetime import datetime, timezone
from pathlib import Path

import pytest
from agent_hooks import answer, decision, entries
from inprocess import actions, in_process  # noqa: F401

from git_ckpt.agents.adapters import adapter_for

RECORDINGS = Path(__file__).parent / "recordings"


def replay(recording, agent, project, send=None):
    """Sends each payload with the files and the transcript as they were then, and returns the transcript."""
    text = (RECORDINGS / f"{recording}.jsonl").read_text().replace("/SCRATCH", str(project.root.parent))
    lines = [*map(json.loads, text.splitlines())]
    steps, records = ([line for line in lines if key in line] for key in ("payload", "record"))
    transcript = Path(steps[0]["transcript"] or project.root.parent / "unused")
    transcript.parent.mkdir(parents=True, exist_ok=True)
    for number, step in enumerate([*steps, None]):
        with transcript.open("a") as file:
            for each in records:
                if each["made"] == number and "timestamp" in each["record"]:
                    each["record"]["timestamp"] = datetime.now(timezone.utc).isoformat(timespec="microseconds")
                if each["written"] == number:
                    file.write(json.dumps(each["record"]) + "\n")
        if step:
            for path, content in step["files"].items():
                if not (project / path).exists() or project.read(path) != content:
                    project.write(path, content)
            if send:
                send(step["payload"])
            else:
                assert answer(project, agent, step["payload"], step["event"]) == {}
    return transcript


def calls_in(agent, path):
    """How many calls a transcript holds, which must all have their results."""
    text = Path(path).read_text()
    if agent == "opencode":
        messages = json.loads(text)["messages"]
        records = [{"part": part} for message in messages for part in message.get("parts", ())]
        records += [{"entry": message} for message in messages]
    else:
        records = map(json.loads, text.splitlines())
    lines = [*map(adapter_for(agent).line, records)]
    results = {id for line in lines for id in line.results}
    assert {id for line in lines for id in line.calls} <= results
    return len(results)


@pytest.mark.parametrize(
    "recording", ["claude", "gemini", "codex", "opencode", "opencode2", "copilot", "qwen", "droid"]
)
def test_a_recorded_turn(project, recording):
    agent = recording.removesuffix("2")
    project.ckpt("install", agent)
    start = project.snapshot()
    transcript = replay(recording, agent, project)
    original = transcript.read_bytes()

    prompt, *calls = entries(project)
    assert (prompt["kind"], prompt["command"]) == ("prompt", "do-everything")
    assert {(each["kind"], each["turn"], each["missed"]) for each in calls} == {("tool", prompt["id"], False)}
    edit, shell, *_, helper = calls
    assert [(each["source"], each["paths"]) for each in (edit, shell, helper)] == [
        ("agent", ["generator.sh"]),
        ("shell", ["build/out.txt"]),
        ("shell", ["helper.txt"]),
    ]
    assert bool(helper.get("subagent")) == (agent not in ("gemini", "droid"))
    failed = next(each for each in calls if "exit 3" in each["command"])
    assert "right.txt" in failed["paths"] and failed["exit"] == (None if agent == "codex" else 3)

    assert set(actions(project.json("undo"))) == {
        "generator.sh",
        "build/out.txt",
        "left.txt",
        "right.txt",
        "helper.txt",
    }
    assert project.snapshot() == start
    for name, count in [(f"{edit['id']}^", 0), (edit["id"], 1), (f"{shell['id']}^", 1), (shell["id"], 2)]:
        rewound = project.json("restore", name, "--conversation")["conversation"]
        assert calls_in(agent, rewound["transcript"]) == count, name
        fork = project.read(rewound["transcript"])
        assert "do-everything" in fork and "DO-EVERYTHING" not in fork
        assert not re.search(f'(?i)"(session_?)?id": "{prompt["conversation"]}"', fork)
        assert rewound["resume"].startswith(agent) and rewound["resume"].endswith(rewound["id"])
    assert transcript.read_bytes() == original


def test_claudes_skills_and_background_subagent(project):
    """The subagent has a worktree of its own, and the turn goes on after its notification until the API fails."""
    project.configure('[gate]\nagents = "ask"\n')
    project.ckpt("install", "claude")
    denied = []

    def send(payload):
        directory, command = Path(payload["cwd"]), payload.get("tool_input", {}).get("command", "")
        if not directory.exists():
            project.git("worktree", "add", "--quiet", str(directory))
        if payload["hook_event_name"] == "PostToolUse" and "helper.txt" in command:
            project.write(directory / "helper.txt", "helped\n")
        if decision(answer(project, "claude", payload, env={"CLAUDE_PROJECT_DIR": str(project.root)})):
            denied.append(command)

    replay("claude-background", "claude", project, send)
    assert denied == ["git push origin main"]
    assert [each["command"] for each in entries(project, "prompt")] == ["delegate"]
    last = entries(project, "tool")[-1]
    report = project.json("undo")
    assert (set(actions(report)), set(actions(report["worktrees"][0]["report"]))) == (
        {"left.txt", "right.txt"},
        {"helper.txt"},
    )
    fork = project.json("restore", f"{last['id']}^", "--only-conversation")["conversation"]["transcript"]
    assert calls_in("claude", fork) == 3 and '"kind": "task-notification"' in project.read(fork)
    assert project.json("status")["problems"] == []
