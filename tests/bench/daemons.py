"""Run a tool with its file-watching daemon, and leave no daemon behind."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from sandbox import Sandbox, check
from tools import Ckpt, Jj

# Never run. It has several commands, so that the classifier has work to do.
COMMAND_LINE = "make -j2 all && git status --short | head"


class Hooks:
    """The product as a shell's hooks see it."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.client = box.run("git", "ckpt", "init", "--client").stdout.splitlines()

    def call(self, work: Callable[[], None] = lambda: None) -> float:
        """Journal one command, and return the seconds that its begin hook took."""
        pid = str(os.getpid())
        begin = self.box.run(*self.client, "begin", "--session", pid, stdin=COMMAND_LINE)
        work()
        self.box.run(*self.client, "end", "--session", pid, "--status", "0")
        return begin.seconds

    def agent_call(self, work: Callable[[], None] = lambda: None, box: Sandbox | None = None) -> float:
        """Journal one of Claude Code's tool calls, and return the seconds that the hook before it took.

        The hook is the installed line, run by `sh` as the agent runs it. The transcript grows before each hook.
        """
        box = box or self.box
        transcript = Path(box.env["HOME"], f"{box.cwd.parent.name}-{box.cwd.name}.jsonl")
        call = {"tool_name": "Bash", "tool_input": {"command": COMMAND_LINE}, "tool_use_id": os.urandom(8).hex()}
        payload = {"session_id": "bench", "cwd": str(box.cwd), "transcript_path": str(transcript), **call}

        def hook(event: str) -> float:
            with transcript.open("a") as file:
                file.write(json.dumps({"type": "user", "message": {"content": os.urandom(1000).hex()}}) + "\n")
            return box.run("sh", "-c", self._installed_lines[event], stdin=json.dumps(payload)).seconds

        seconds = hook("PreToolUse")
        work()
        hook("PostToolUse")
        return seconds

    @cached_property
    def _installed_lines(self) -> dict[str, str]:
        self.box.run("git", "ckpt", "install", "claude", "--user")
        settings = json.loads(Path(self.box.env["HOME"], ".claude/settings.json").read_text())
        return {event: groups[0]["hooks"][0]["command"] for event, groups in settings["hooks"].items()}

    def daemon_pid(self) -> int | None:
        status = json.loads(self.box.run("git", "ckpt", "daemon", "status", "--json").stdout)
        return int(status["pid"]) if status["running"] else None

    def latest_id(self) -> int:
        return max((int(entry["id"]) for entry in self._log(1)), default=0)

    def entries_after(self, last_id: int) -> list[dict[str, Any]]:
        entries = self._log(self.latest_id() - last_id + 1)
        return [entry for entry in entries if int(entry["id"]) > last_id]

    def _log(self, count: int) -> list[dict[str, Any]]:
        return list(json.loads(self.box.run("git", "ckpt", "log", "--json", "-n", str(count)).stdout))


@contextmanager
def hooked(ckpt: Ckpt) -> Iterator[Hooks]:
    box = Sandbox(ckpt.root, {name: value for name, value in ckpt.box.env.items() if name != "GIT_CKPT_DAEMON"})
    try:
        box.run("git", "ckpt", "enable")
        hooks = Hooks(box)
        hooks.call()
        time.sleep(2)  # The first call starts the daemon, which then lays its watches.
        hooks.call()
        check(hooks.daemon_pid(), "the hooks did not start the daemon")
        yield hooks
    finally:
        try:
            box.run("git", "ckpt", "daemon", "stop")
        finally:
            box.run("git", "ckpt", "disable")


@contextmanager
def with_watchman(jj: Jj) -> Iterator[Jj]:
    """The same repository, seen through a watchman server that is private to this run."""
    state = Path(jj.box.env["XDG_RUNTIME_DIR"])
    socket, config = state / "watchman.sock", state / "jj.toml"
    socket.unlink(missing_ok=True)
    config.write_text('fsmonitor.backend = "watchman"\n')
    watched = type(jj)(jj.box.setting(WATCHMAN_SOCK=str(socket), JJ_CONFIG=str(config)))
    paths = [f"--{kind}={state}/watchman.{kind}" for kind in ("logfile", "pidfile", "statefile")]
    command = ["watchman", "--foreground", "--no-save-state", f"--sockname={socket}", *paths]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=watched.box.env, stdin=quiet, stdout=quiet, stderr=quiet) as server:
        try:
            deadline = time.monotonic() + 10
            while not socket.exists():
                check(server.poll() is None and time.monotonic() < deadline, "watchman did not start")
                time.sleep(0.05)
            watched.save()
            # jj falls back to a full scan when it cannot reach watchman.
            roots = watched.box.run("watchman", "--no-spawn", f"--sockname={socket}", "watch-list").stdout
            check(str(jj.root) in json.loads(roots)["roots"], "jj is not using watchman")
            yield watched
        finally:
            server.terminate()
