"""Draws docs/browse.svg: `git ckpt browse` on a made-up repository. `python docs/browse_picture.py [FILE]`"""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

from rich.terminal_theme import MONOKAI

from git_ckpt import api
from git_ckpt.cli.browse.app import Browser

START, STEP = 1_767_261_600, 47  # the demo's clock, and the seconds between its entries
AUTH = '''from shop import sessions


def current_user(request):
    """The user who sent a request, or None."""
    token = request.cookies.get("session")
    if not token:
        return None
    return sessions.lookup(token)
'''
FILES = {
    ".gitignore": ".env\nnode_modules/\n",
    ".env": "DATABASE_URL=postgresql:///shop\n",
    "package.json": '{"dependencies": {}}\n',
    "src/auth.py": AUTH,
    "src/sessions.py": "def lookup(token): ...\n",
}


class Demo:
    """A short afternoon's work. The events are Claude Code's, and each command's changes are written here."""

    def __init__(self, root: Path) -> None:
        self.root, self.calls = root, 0

    def run(self, *words: str, stdin: str = "") -> None:
        subprocess.run(words, cwd=self.root, input=stdin, text=True, check=True, stdout=subprocess.DEVNULL)

    def write(self, files: dict[str, str | None]) -> None:
        for name, content in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if content is None else path.write_text(content)

    def event(self, name: str, **fields: object) -> None:
        event = {"hook_event_name": name, "session_id": "demo", "cwd": str(self.root), **fields}
        self.run("git-ckpt", "hook", "claude", stdin=json.dumps(event))

    def call(self, tool: str, input: dict[str, str], files: dict[str, str | None], exit: int = 0) -> None:
        self.calls += 1
        fields = {"tool_name": tool, "tool_input": input, "tool_use_id": f"call-{self.calls}"}
        self.event("PreToolUse", **fields)
        self.write(files)
        self.event("PostToolUseFailure" if exit else "PostToolUse", error=f"Exit code {exit}", **fields)

    def play(self) -> None:
        self.write(FILES)
        self.run("git", "init", "--quiet", "--initial-branch=main")
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=demo", "-c", "user.email=demo@localhost", "commit", "--quiet", "-m", "start")
        self.write({".git/ckpt/config.toml": '[gate]\nagents = "off"\n[hooks]\ndeadline = 30\n'})
        self.run("git-ckpt", "enable", "--quiet")
        self.run("git-ckpt", "save", "before-auth")
        self.event("UserPromptSubmit", prompt="Replace session cookies with signed tokens")
        packages = {f"node_modules/jose/dist/part{number}.js": f"// {number}\n" for number in range(214)}
        self.call(
            "Bash", {"command": "npm install jose"}, {"package.json": '{"dependencies": {"jose": "6"}}\n', **packages}
        )
        edited = AUTH.replace("sessions", "tokens").replace("lookup(token)", "verify(token, max_age=3600)")
        edited = edited.replace('cookies.get("session")', 'headers.get("Authorization")')
        self.call("Edit", {"file_path": str(self.root / "src/auth.py")}, {"src/auth.py": edited})
        self.call("Bash", {"command": "make generate"}, {"src/tokens.py": "def verify(token, max_age): ...\n"})
        self.call("Bash", {"command": "pytest -q"}, {}, exit=1)
        self.event("Stop")
        self.write({".env": "DATABASE_URL=postgresql:///shop\nTOKEN_ISSUER=shop\n", "notes.md": "Rotate keys.\n"})
        self.event("UserPromptSubmit", prompt="Drop the sessions table too")
        self.call("Write", {"file_path": str(self.root / "db/0007.py")}, {"db/0007.py": "drop_table('sessions')\n"})
        self.call("Bash", {"command": "alembic upgrade head"}, {})
        self.call("Bash", {"command": "pytest -q"}, {})
        self.event("Stop")
        self.run("git-ckpt", "run", "--", "rm", "src/sessions.py")
        with closing(sqlite3.connect(self.root / ".git/ckpt/journal.db")) as db, db:
            db.execute("UPDATE entries SET began = ?1 + id * ?2, ended = ?1 + id * ?2 + 1", (START, STEP))


async def picture(ws: api.Workspace) -> str:
    browser = Browser(ws)
    browser.ansi_theme_dark = MONOKAI
    async with browser.run_test(size=(140, 23)) as pilot:
        await pilot.press(*"j" * 8)
        await pilot.pause()
        await asyncio.gather(*(worker.wait() for worker in browser.workers), return_exceptions=True)
        await pilot.pause()
        svg = browser.export_screenshot(simplify=True).replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(r"\s*@font-face \{.*?\}|\s*<!--.*?-->", "", svg, flags=re.DOTALL)  # which name other sites


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        os.environ.clear()
        os.environ.update(HOME=home, PATH=path, TZ="UTC", LANG="C.UTF-8", GIT_CONFIG_NOSYSTEM="1")
        time.tzset()
        demo, now, localtime = Demo(Path(home, "shop")), START + 20 * STEP, time.localtime
        try:
            demo.play()
        finally:
            with suppress(subprocess.CalledProcessError):
                demo.run("git-ckpt", "daemon", "stop")
        frozen = mock.patch.multiple(time, time=lambda: now, localtime=lambda when=now: localtime(when))
        with frozen, api.open(demo.root) as ws:
            output.write_text(asyncio.run(picture(ws)))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("browse.svg"))
