"""Plays one turn of Claude Code, through whichever hook command it is given."""

import json


def play(project, transcript, prompt, line, send):
    """A prompt and one shell command. `send` takes a hook's payload. The transcript grows as the real one does."""
    common = {"session_id": transcript.stem, "cwd": str(project.root), "transcript_path": str(transcript)}
    call = {"tool_name": "Bash", "tool_input": {"command": line}, "tool_use_id": f"toolu_{prompt.replace(' ', '_')}"}

    def record(kind, content):
        with transcript.open("a") as file:
            file.write(json.dumps({"type": kind, "sessionId": transcript.stem, "message": {"content": content}}) + "\n")

    transcript.parent.mkdir(parents=True, exist_ok=True)
    send({**common, "hook_event_name": "UserPromptSubmit", "prompt": prompt})
    record("user", prompt)
    record("assistant", [{"type": "tool_use", "id": call["tool_use_id"], "name": "Bash", "input": call["tool_input"]}])
    send({**common, "hook_event_name": "PreToolUse", **call})
    project.call("sh", "-c", line)
    send({**common, "hook_event_name": "PostToolUse", **call})
    record("user", [{"type": "tool_result", "tool_use_id": call["tool_use_id"]}])
    record("assistant", [{"type": "text", "text": "done"}])
    send({**common, "hook_event_name": "Stop"})
