"""Choosing files and hunks to take back: in `browse`, and with `revert -p` on a pty."""

import pexpect
import pytest
from inprocess import in_process  # noqa: F401
from test_browse import browse


@pytest.fixture
def edited(project):
    project.run(r"sed -i 's/^line 2$/two/; s/^line 5$/five\x1b[2J/; s/^line 18$/eighteen/' src/app.py; echo 1 > new")
    project.run("sed -i 's/^eighteen$/mine/' src/app.py")
    return project


def edited_lines(project):
    return [line[:4] for line in project.read("src/app.py").splitlines() if not line.startswith("line ")]


def test_browse_takes_back_what_is_ticked(edited):
    async def scenario(user):
        await user.press("j", "p", see="[ ] new  file created")
        assert "(later changes conflict with it) @@ -15,6 +15,6 @@ +eighteen" in user.screen
        await user.press("j", "j", "j", "space", see=r"[x] @@ -3,6 +3,6 @@ +five\e[2J")
        assert "[-] src/app.py" in user.screen
        await user.press("j", "space", "enter", see="Would revert #1")
        await user.agree()

    edited.ckpt(*browse(edited, scenario, size=(80, 24)))
    assert (edited_lines(edited), (edited / "new").exists()) == (["two", "mine"], True)


def test_browse_takes_back_the_file_under_the_cursor(edited):
    async def scenario(user):
        await user.press("j", "p", see="Take back which")
        await user.press("enter", see="new (removed)")
        await user.agree()

    edited.ckpt(*browse(edited, scenario))
    assert (edited_lines(edited), (edited / "new").exists()) == (["two", "five", "mine"], False)


def ask(project):
    terminal = pexpect.spawn("git", ["ckpt", "revert", "1", "-p"], cwd=project.root, encoding="utf-8", timeout=60)
    terminal.expect_exact("(1/1) Take back this change [y,n,q,a,d,p,?]? ")
    return terminal


def test_the_questions_on_a_terminal(edited):
    terminal = ask(edited)
    terminal.sendline("n")
    terminal.expect_exact("(1/1) Take back this hunk [y,n,q,a,d,s,e,p,?]? ")
    assert "1 hunk not offered: later changes conflict with it." in terminal.before
    assert "+five\\e[2J\r\n" in terminal.before
    terminal.sendline("s")
    terminal.expect_exact("(1/2)")
    edited.run("sed -i '$a meanwhile' src/app.py")  # nothing is locked while the person thinks
    terminal.send("y\nn\n")
    terminal.expect("Reverted #1")
    terminal.read()
    assert terminal.wait() == 0
    assert (edited_lines(edited), (edited / "new").exists()) == (["five", "mine", "mean"], True)


def test_ctrl_c_takes_nothing_back(edited):
    before = edited.snapshot()
    terminal = ask(edited)
    terminal.sendline("y")
    terminal.expect_exact("Take back this hunk")
    terminal.sendintr()
    assert "error: interrupted" in terminal.read()
    assert edited.snapshot() == before
