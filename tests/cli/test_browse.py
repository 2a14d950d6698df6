"""The timeline UI, by keystrokes: in Textual's headless driver, and on a pty."""

import asyncio
import fcntl
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pexpect
import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt import api
from git_ckpt.cli.browse.app import Browser
from git_ckpt.git.repository import discover
from git_ckpt.journal.changes import ChangeLog
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.workspace import Workspace

DOCS = Path(__file__).parents[2] / "docs"


class User:
    def __init__(self, browser, pilot):
        self.browser, self.pilot = browser, pilot

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.browser.screen._compositor.render_strips())

    @property
    def rows(self):
        """The timeline's rows, without their times."""
        found = re.findall(r"^│?(#\d+) +\d\d:\d\d +([^│\n]*)", self.screen, re.MULTILINE)
        return [f"{id} {rest.rstrip(' ▁▂▃▄▅▆▇')}" for id, rest in found]

    async def until(self, condition):
        for _ in range(1500):
            if condition():
                return
            await asyncio.sleep(0.02)
        pytest.fail(f"it did not happen:\n{self.screen}")

    async def press(self, *keys, see=""):
        await self.pilot.press(*keys)
        await self.until(lambda: see in self.screen)

    async def agree(self):
        await self.pilot.press("y")
        await self.until(lambda: self.browser.return_value)


def browse(project, scenario, size=(150, 30)):
    """Plays a scenario, and returns the command that the user agreed to."""

    async def play(browser):
        async with browser.run_test(size=size) as pilot:
            await pilot.pause()
            await scenario(User(browser, pilot))

    os.chdir(project.root)
    with api.open(project.root) as workspace:
        asyncio.run(play(browser := Browser(workspace)))
    assert browser.failure is None
    return browser.return_value


@pytest.fixture
def worked(project):
    project.ckpt("save", "start")
    project.run("sed -i 's/line 3$/line three/' src/app.py")
    project.write(".env", "KEY=second\n")
    project.run("rm README.md; echo 1 > gen; exit 4", status=4)
    return project


def agent_turn(project, home):
    transcript = home / "talk.jsonl"
    transcript.write_text('{"type": "user", "sessionId": "s", "message": {"content": "earlier"}}\n')

    def event(name, **fields):
        fields |= {"hook_event_name": name, "session_id": "s", "transcript_path": str(transcript)}
        project.call("git", "ckpt", "hook", "claude", stdin=json.dumps(fields))

    project.configure("[hooks]\ndeadline = 30\n")
    project.ckpt("enable")
    event("UserPromptSubmit", prompt="add two files")
    for name in ("one", "two"):
        call = {"tool_name": "Bash", "tool_input": {"command": f"make {name}"}, "tool_use_id": name}
        event("PreToolUse", **call)
        project.write(f"{name}.txt", f"{name}\n")
        event("PostToolUse", **call)
    event("Stop")


@pytest.mark.parametrize("size", [(80, 24), (180, 40)])
def test_the_timeline_and_its_diff(worked, size):
    async def scenario(user):
        await user.press(see="README.md (removed)")
        assert user.rows[0].startswith("#4 shell   sh -c 'rm README.md; echo 1 > gen; exit 4' [exit 4]")
        assert (user.rows[1], user.rows[3]) == ("#3 outside .env", "#1 ckpt    git ckpt save start")
        await user.press("j", see="+KEY=second")
        await user.press("down", see="src/app.py\n" if size[0] == 80 else "+line three")
        await user.press("d", see="3 paths changed since")
        await user.press("?", see="restore one file")
        await user.press("escape", "q")

    before = worked.snapshot(), worked.json("log")
    assert browse(worked, scenario, size) is None
    assert (worked.snapshot(), worked.json("log")) == before


def test_effects_gaps_and_gone_checkpoints_are_marked(project):
    project.configure('[scope]\nwatch = ["data/"]\n')
    project.run("mkdir data; echo 1 > data/rows")
    project.run("echo 2 > a")
    project.run("git push nowhere", status=None)
    project.run("echo 3 > a")
    project.ckpt("drop", "2")

    async def scenario(user):
        marks = [re.findall(r"\[(\w+(?:: \w+)?)", row) for row in user.rows]
        assert marks == [[], ["exit", "effect: push", "gone"], ["gone"], ["gap: data"]]
        await user.press("j", "j", "r", see="error: checkpoint 2 is gone")
        await user.press("y")

    assert browse(project, scenario, (200, 24)) is None


def test_search_finds_words_and_paths_and_keeps_the_place(worked):
    async def scenario(user):
        await user.press("/", *"APP.p", see="1 of 4 entries")
        assert [row[:2] for row in user.rows] == ["#2"]
        await user.press("z", see="No entry matches.")
        await user.press("escape", "/", *".env", "enter", see="+KEY=second")
        await user.press("escape", "r", see="Would restore 3 ")

    browse(worked, scenario)


def test_a_restore_is_planned_first_and_planned_again_if_the_workspace_changed(worked):
    async def scenario(user):
        await user.press("G", "enter", see="): 4 paths")
        assert "README.md (brought back)" in user.screen
        worked.write("late.txt", "late\n")
        await user.press("y", see="The workspace has changed meanwhile")
        assert "late.txt (removed)" in user.screen
        await user.press("o", see="kept")
        await user.agree()

    words = browse(worked, scenario)
    assert (words, (worked / "gen").exists()) == (["restore", "1", "--keep-outside"], True)


def test_a_named_state_is_a_gap_until_it_is_asked_for(project, home):
    (home / "db").write_text("old\n")
    project.configure('[[state]]\nname = "db"\ncapture = "cat ~/db"\nrestore = "cat > ~/db"\n')
    project.ckpt("save")
    (home / "db").write_text("new\n")

    async def scenario(user):
        await user.press("r", see="Partial")
        await user.press("s", see="Exact")
        await user.agree()

    project.ckpt(*browse(project, scenario))
    assert (home / "db").read_text() == "old\n"


def test_revert_and_one_file(worked):
    async def revert(user):
        await user.press("j", "j", "v", see="Would revert #2")
        await user.agree()

    async def one_file(user):
        await user.press("f", see="[a]*  changed by")
        await user.press("]", "enter", see="Would restore")
        await user.agree()

    worked.ckpt(*browse(worked, revert))
    assert "line 3\n" in worked.read("src/app.py")
    assert worked.read("gen") == "1\n"
    worked.run("touch '[a]*' a")
    worked.ckpt(*browse(worked, one_file), cwd="src")
    assert [(worked / name).exists() for name in ("[a]*", "a")] == [False, True]


def test_saving_under_a_name_and_forking(worked):
    async def scenario(user):
        await user.press("j", "j", "s", see="which name")
        await user.press(*"start", "enter", see="already exists")
        for name in ("x", "y"):
            await user.press("escape", "s", see="which name")
            await user.press(name, "enter", see=f"Would save 2 as {name}")
            await user.press("y", see=f"Saved 2 as {name}")
        assert "(x) (y)" in user.screen
        await user.press("w", see="../project-2")
        await user.press("enter", see="Would fork 2")
        assert not (worked / "../project-2").exists()
        await user.agree()

    worked.ckpt(*browse(worked, scenario))
    assert "line three" in worked.read("../project-2/src/app.py")
    assert worked.read("../project-2/.env") == "KEY=first-secret\n"
    for name in ("x", "y"):
        assert [each["entries"] for each in worked.json("restore", name, "-n")["changes"]] == [[3], [4], [4]]
    worked.ckpt("drop", "x")
    assert not any(entry["gone"] for entry in worked.json("log"))


def test_a_prompt_groups_its_calls_and_its_conversation_can_be_restored(project, home):
    async def scenario(user):
        await user.press(see="2 paths changed by its tool calls")
        assert user.rows == [
            '#1 agent   claude: "add two files"',
            "#2 shell     make one  one.txt",
            "#3 shell     make two  two.txt",
        ]
        await user.press("/", *"two.t", "enter", see="2 of 3 entries")
        await user.press("r", see="Would restore 1")
        await user.press("c", see="Would fork claude's conversation")
        assert "restore 1 --conversation" in user.screen
        await user.press("c", see="The files would be left as they are.")
        await user.agree()

    agent_turn(project, home)
    assert "claude --resume" in project.ckpt(*browse(project, scenario)).stdout
    assert (project / "two.txt").exists()


@pytest.mark.linux("file names that are not UTF-8")
def test_users_text_is_never_markup_or_control(project):
    nasty = "[/b][@click=app.quit]x\x1b]0;t\x07"
    project.write(b"[bold]\xff\n.txt", nasty)
    project.ckpt("save", "-m", nasty)
    project.ckpt("run", "--", "sh", "-c", "rm ./*.txt", nasty)

    async def scenario(user):
        await user.press(see=r"-[/b][@click=app.quit]x\e]0;t\x07")
        assert r"[bold]\xff\n.txt (removed)" in user.screen
        for keys, expected in ((["b"], r"\xff\n.txt (brought back)"), (["escape", "f"], r"[bold]\xff\n.txt  changed")):
            await user.press(*keys, see=expected)
            assert "\x1b" not in user.screen
        await user.press("escape", "j", see="\n" + r"[/b][@click=app.quit]x\e]0;t\x07")

    browse(project, scenario, (100, 30))


@contextmanager
def holding_the_lock(project):
    with open(project / ".git/ckpt/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def test_it_holds_no_lock_needs_none_to_move_and_shows_new_entries(worked):
    async def scenario(user):
        await user.press("r", see="Would restore")
        with holding_the_lock(worked):
            await user.press("escape", "j", "j", see="#2 sh -c")
            assert "+line three" not in user.screen
        await user.press(see="+line three")
        worked.call("git", "ckpt", "run", "--", "touch", "new")
        await user.press(see="touch new")
        await user.press("r", see="Would restore 2 ")

    browse(worked, scenario)


def test_of_ten_thousand_entries_only_those_in_view_are_looked_into(worked, monkeypatch):
    with Workspace(discover(str(worked.root))) as ws, ws.store.transaction():
        tip = ws.journal.checkpoints.newest().id
        for number in range(10_000):
            ws.journal.add(CommandEntry(command=f"step {number}", ended=1, exit=0, before=tip, after=tip))
    asked, paths_of = set(), ChangeLog.paths_of
    monkeypatch.setattr(ChangeLog, "paths_of", lambda self, id: asked.add(id) or paths_of(self, id))

    async def scenario(user):
        await user.press(see="10,004 entries")
        await user.press("G", see="git ckpt save start")
        await user.press("a", see="4 of 10,004")
        await user.press("a", "/", *"7777", see="step 7777")

    browse(worked, scenario)
    assert len(asked) < 500


def on_a_terminal(project, *words, **environment):
    variables = {**os.environ, "TERM": "xterm-256color", **environment}
    return pexpect.spawn("git", ["ckpt", *words], cwd=project.root, env=variables, encoding="utf-8", timeout=30)


def test_restore_with_no_argument_opens_it_and_ends_with_the_report(worked):
    child = on_a_terminal(worked, "restore")
    for awaited, keys in (("README.md", "G"), ("changed since", "r"), ("Would restore", "y")):
        child.expect(awaited)
        child.send(keys)
    child.expect(r"\x1b\[\?1049l.*\$ git ckpt restore 1.*Restored.*the workspace matches")
    child.read()
    assert (child.wait(), worked.read(".env"), worked.read("README.md")) == (0, "KEY=first-secret\n", "# project\n")


def test_ctrl_z_gives_the_shell_back_and_a_search_may_come_in_one_burst(worked):
    variables = {**os.environ, "TERM": "xterm-256color", "PS1": "ready> "}
    shell = pexpect.spawn("bash --norc", cwd=worked.root, env=variables, encoding="utf-8", timeout=30)
    try:
        for awaited, keys in (
            ("ready> ", "git ckpt browse\r"),
            ("4 entries", "\x1a"),
            ("Stopped.*ready> ", "fg\r"),
            ("4 entries", "/src/app"),
            ("1 of 4 entries", "\x03"),
            ("ready> ", "exit\r"),
        ):
            shell.expect(awaited)
            shell.send(keys)
        shell.read()
        assert shell.wait() == 0
    finally:
        shell.close(force=True)


@pytest.mark.parametrize("colour", ["auto", "never"])
def test_it_obeys_color_ui(worked, colour):
    worked.git("config", "color.ui", colour)
    child = on_a_terminal(worked, "browse")
    child.expect("# project")
    assert bool(re.search(r"\x1b\[(\d+;)*3[1-6][;m]", child.before)) == (colour == "auto")
    child.sendintr()
    child.read()
    assert child.wait() == 0


def test_without_a_terminal_it_refuses_and_nothing_else_imports_textual(worked):
    assert "needs a terminal" in worked.ckpt("browse", status=2).stderr
    imports = worked.call("git", "ckpt", "restore", status=2, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("which checkpoint?" in imports, "git_ckpt.workspace" in imports, "textual" in imports) == (
        True,
        True,
        False,
    )


def test_the_picture_shows_what_the_screen_does_today(tmp_path):
    def words(svg):
        return " ".join(each.text or "" for each in ElementTree.parse(svg).iterfind(".//{*}text")).split()

    subprocess.run([sys.executable, DOCS / "browse_picture.py", tmp_path / "new.svg"], check=True)
    assert words(DOCS / "browse.svg") == words(tmp_path / "new.svg"), "run docs/browse_picture.py"
    picture = (DOCS / "browse.svg").read_text()
    assert re.findall(r"\w+://[^\"]*|/tmp|/home", picture) == ["http://www.w3.org/2000/svg"]
