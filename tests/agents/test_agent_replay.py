"""Replays what the real agents sent. tests/agents/run makes the recordings."""

import json
import re
from datetime import datetime, timezone
from pathlib import Path

import pytest
from agent_hooks import answer, entries
from inprocess import actions, in_process  # noqa: F401

from git_ckpt.agents.adapters import adapter_for

RECORDINGS = Path(__file__).parent / "recordings"


def replay(agent, project):
    """Sends each payload with the files and the transcript as they were then, and returns the transcript."""
    text = (RECORDINGS / f"{agent}.jsonl").read_text().replace("/SCRATCH", str(project.root.parent))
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
            assert answer(project, agent, step["payload"], step["event"]) == {}
    return transcript


def calls_in(agent, path):
    """How many calls a transcript holds, which must all have their results."""
    text = Path(path).read_text()
    if agent == "opencode":
        records = [{"part": part} for message in json.loads(text)["messages"] for part in message["parts"]]
    else:
        records = map(json.loads, text.splitlines())
    lines = [*map(adapter_for(agent).line, records)]
    results = {id for line in lines for id in line.results}
    assert {id for line in lines for id in line.calls} <= results
    return len(results)


@pytest.mark.parametrize("agent", ["claude", "gemini", "codex", "opencode", "copilot"])
def test_a_recorded_turn(project, agent):
    project.ckpt("install", agent)
    start = project.snapshot()
    transcript = replay(agent, project)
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
    assert bool(helper.get("subagent")) == (agent != "gemini")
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
