"""Records what a real agent's hooks were given, for tests/agents/test_agent_replay.py.

As a program, `recorder.py LOG WORKSPACE CLIENT...` stands in for the hook client: it notes the call, then becomes it.
"""

import json
import os
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

RECORDINGS = Path(__file__).parent / "recordings"
WATCHED = ("generator.sh", "build/out.txt", "left.txt", "right.txt", "helper.txt")
# The agents' own instructions and bookkeeping, which are large and tell us nothing.
_DROPPED = ("api-request", "atis-latch", "hook.", "system.message", "token_usage", "world_state", "session.usage")
_KEPT = ("message", "payload", "data", "content", "toolCalls", "toolRequests", "part", "parts", "state", "entry")
_MOST_TEXT, _MOST_FIELD = 160, 700


def _transcript(payload):
    conversation = payload.get("parentAgentId") or payload.get("sessionId")
    copilot = conversation and f"{os.environ['HOME']}/.copilot/session-state/{conversation}/events.jsonl"
    return payload.get("transcript_path") or copilot


def _note(log, root, *words):
    given = sys.stdin.read()
    path = _transcript(json.loads(given))
    step = {
        "time": time.time(),
        "event": words[-1],
        "payload": json.loads(given),
        "files": {name: file.read_text() for name in WATCHED if (file := Path(root, name)).exists()},
        "transcript": path,
        "lines": Path(path).read_bytes().count(b"\n") if path and os.path.exists(path) else 0,
    }
    with open(log, "a") as file:
        file.write(json.dumps(step) + "\n")
    with tempfile.TemporaryFile("w+") as again:
        again.write(given)
        again.seek(0)
        os.dup2(again.fileno(), 0)
    os.execv(words[0], words)


def _abridged(value):
    if isinstance(value, dict):
        fields = {key: _abridged(each) for key, each in value.items()}
        return {key: each for key, each in fields.items() if key in _KEPT or len(json.dumps(each)) < _MOST_FIELD}
    if isinstance(value, list):
        return [_abridged(each) for each in value]
    return "(abridged)" if isinstance(value, str) and len(value) > _MOST_TEXT else value


def save(name, log, scratch):
    """Writes one line for each hook call, and one for each record of the transcript.

    A record was `made` before one hook call and `written` before the same or a later one.
    """

    def scrubbed(text):
        mangled = "".join(each if each.isalnum() else "-" for each in str(scratch))
        return json.loads(
            text.replace(sys.executable, "python").replace(str(scratch), "/SCRATCH").replace(mangled, "-SCRATCH")
        )

    lines = log.read_text().splitlines()
    path, steps = json.loads(lines[0])["transcript"], [*map(scrubbed, lines)]
    records = []
    for number, line in enumerate(Path(path).read_text().splitlines() if path else ()):
        record = scrubbed(line)
        if not record.get("type", "").startswith(_DROPPED):
            record = {key: each for key, each in record.items() if key not in ("attachment", "rendered")}
            written = next((at for at, step in enumerate(steps) if step["lines"] > number), len(steps))
            stamp = record.get("timestamp")
            when = datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp() if stamp else float("inf")
            made = min(written, sum(step["time"] < when for step in steps))
            records.append({"made": made, "written": written, "record": _abridged(record)})
    for step in steps:
        del step["time"], step["lines"]
        for key in ("records", "tool_response", "tool_calls"):
            if key in step["payload"]:
                step["payload"][key] = _abridged(step["payload"][key])
    RECORDINGS.mkdir(exist_ok=True)
    text = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in (*steps, *records))
    (RECORDINGS / f"{name}.jsonl").write_text(text)


if __name__ == "__main__":
    _note(*sys.argv[1:])
