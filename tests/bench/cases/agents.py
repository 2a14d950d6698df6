"""An agent's hook on the Linux tree, in a long conversation."""

import json
import os
from functools import partial
from itertools import count
from pathlib import Path

from daemons import COMMAND_LINE, Hooks, hooked
from lab import Lab, present
from report import MEGABYTE, Row, Target
from sandbox import check
from tools import Ckpt

TRANSCRIPT_BYTES = 50 * MEGABYTE
TARGET = Target("under 10 ms", allowance=0.010)
TITLES = {
    "UserPromptSubmit": "Agent's prompt hook, Linux, 50 MB transcript",
    "PreToolUse": "Agent's hook before a call, Linux, 50 MB transcript",
    "PostToolUse": "Agent's hook after a call, Linux, 50 MB transcript",
}


def agent_hook(lab: Lab) -> list[Row]:
    """Claude Code's hooks with no file changed, and a 50 MB transcript that grows before each."""
    times = _times(lab) if present(Ckpt) else {}
    return [Row(title, times.get(event), target=TARGET) for event, title in TITLES.items()]


def _record(size: int) -> str:
    return json.dumps({"type": "user", "message": {"content": os.urandom(size // 2).hex()}}) + "\n"


def _times(lab: Lab) -> dict[str, float]:
    transcript, numbers = lab.scratch / "transcript.jsonl", count()
    with transcript.open("w") as file:
        file.writelines(_record(10_000) for _ in range(TRANSCRIPT_BYTES // 10_000))
    with hooked(lab.linux(Ckpt)) as hooks:

        def trial(event: str) -> float:
            return _send(hooks, transcript, event, turn=next(numbers) // len(TITLES))

        _send(hooks, transcript, "SessionStart", turn=0)
        last_id = hooks.latest_id()
        times = lab.medians({event: partial(trial, event) for event in TITLES})

        calls = [entry for entry in hooks.entries_after(last_id) if entry["kind"] == "tool"]
        check(sum(bool(call["ended"]) and not call["missed"] for call in calls) > lab.runs, "calls were missed")
        restore = ("git", "ckpt", "restore", str(calls[0]["id"]), "--only-conversation", "--json")
        size = transcript.stat().st_size
        transcript.unlink()
        fork = Path(json.loads(hooks.box.run(*restore).stdout)["conversation"]["transcript"])
        check(fork.stat().st_size == size, "the transcript was not stored whole")
        fork.unlink()
        return times


def _send(hooks: Hooks, transcript: Path, event: str, turn: int) -> float:
    with transcript.open("a") as file:
        file.write(_record(2000))
    payload = {"session_id": "bench", "transcript_path": str(transcript), "prompt": f"prompt {turn}"}
    call = {"tool_name": "Bash", "tool_input": {"command": COMMAND_LINE}, "tool_use_id": f"call {turn}"}
    return hooks.box.run(*hooks.client, "agent", "claude", event, stdin=json.dumps(payload | call)).seconds
