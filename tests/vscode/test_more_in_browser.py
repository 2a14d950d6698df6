"""The rest of the extension in the real code-server, for a long run. The tests share one server and one browser."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from forked import ForkedProject
from playwright.sync_api import expect
from support import isolated_environment
from workbench import browser, code_server, configure, launcher

from git_ckpt import api
from git_ckpt.cli.drill.demo import Demo

pytestmark = pytest.mark.long
PICTURE = Path(__file__).parents[2] / "docs/vscode-light.png"


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    """The page, and the environment of its server."""
    program, _ = (shutil.which(name) or pytest.skip(f"needs {name}") for name in ("code-server", "chromium"))
    top = tmp_path_factory.mktemp("editor")
    environment = isolated_environment(top / "home")
    environment["PATH"] = launcher(top / "bin", program, environment["PATH"])
    configure(top / "home")
    subprocess.run(["git-ckpt", "install", "vscode"], env=environment, cwd=top, check=True)
    with code_server(environment, "--disable-workspace-trust") as server, browser(*server) as workbench:
        yield workbench, environment


@pytest.fixture
def w(editor, home, monkeypatch, tmp_path):
    """The page. The test's commands get the server's HOME, and its last picture is kept."""
    workbench, environment = editor
    monkeypatch.setenv("HOME", environment["HOME"])
    yield workbench
    workbench.page.screenshot(path=tmp_path / "end.png")
    workbench.page.goto("about:blank")
    configure(Path.home())


@pytest.fixture
def shop(w, tmp_path):
    Demo(tmp_path / "shop", os.environ).create()
    return ForkedProject(tmp_path / "shop")


def test_empty_and_error_states(w, tmp_path):
    plain = ForkedProject(tmp_path / "plain")
    plain.write("a.txt", "one\n")
    w.open(folder=plain.root)
    w.command("View: Show Checkpoints")
    expect(w.side_bar).to_contain_text("not a git repository")
    plain.git("init", "--quiet")
    w.side_bar.get_by_role("button", name="Try Again").click()
    expect(w.status_bar).to_contain_text("ckpt: off")
    assert not (plain / ".git/ckpt").exists()
    w.side_bar.locator(".welcome-view").get_by_role("button", name="Start Recording").click()
    expect(w.side_bar).to_contain_text("nothing has changed yet")

    plain.ckpt("save", "one")
    w.row("Saved one").wait_for()
    plain.ckpt("daemon", "stop")
    shutil.rmtree(plain / ".git")
    w.side_bar.get_by_role("button", name="Recover the Repository").click()
    w.answer("Recover", "Recover plain?")
    w.row("Saved one").wait_for()

    for program, state in (("/nowhere/git-ckpt", "was not found"), ("false", "could not read")):
        configure(Path.home(), program)
        expect(w.side_bar).to_contain_text(state)
    configure(Path.home())
    w.row("Saved one").wait_for()


def test_several_folders_and_pages(w, shop, home, tmp_path):
    other = ForkedProject.create(tmp_path / "other").populate()
    with api.open(other.root) as workspace:
        workspace.save("oldest")
        for number in range(105):
            with workspace.record(f"step {number}"):
                if number == 104:
                    other.write("README.md", "changed\n")
    folders = [{"path": str(each)} for each in (other.root, shop.root, shop / "shop", home)]
    w.open(workspace=shop.write(tmp_path / "all.code-workspace", json.dumps({"folders": folders})))
    w.command("View: Show Checkpoints")
    expect(w.row("other")).to_contain_text("recording is off")
    expect(w.row("home")).to_contain_text("not a git repository")
    expect(w.side_bar.locator('[aria-level="1"]')).to_have_count(3)
    assert w.row("Saved oldest").count() == 0
    w.row("Load older entries").click()
    w.row("Saved oldest").wait_for()

    w.command("git ckpt: Undo the Last")
    w.pick("other")
    w.answer("Undo", "step 104")
    w.notification("Undid").get_by_role("button", name="Redo").click()
    w.answer("Redo", "step 104")
    w.notification("Redid")
    assert other.read("README.md") == "changed\n"


def arrow_down_to(w, focused):
    for _ in range(10):
        if focused.count():
            return
        w.keyboard.press("ArrowDown")
    pytest.fail(f"the focus never came to {focused}")


def test_the_keyboard_alone(w, shop):
    w.open(folder=shop.root)
    w.command("View: Show Checkpoints")
    w.row("Edit cart.py").wait_for()
    w.command("Focus on Checkpoints View")  # the focus was on the text that stood there while it loaded
    expect(w.side_bar.get_by_role("tree")).to_be_focused()
    arrow_down_to(w, w.side_bar.locator(".monaco-list-row.focused", has_text="npm install dayjs"))
    w.keyboard.press("ArrowRight")
    w.row("package.json").wait_for()
    arrow_down_to(w, w.side_bar.locator(".monaco-list-row.focused", has_text="package.json"))
    w.keyboard.press("Enter")
    w.line("dayjs", ".modified").wait_for()
    w.keyboard.press("Shift+F10")
    w.page.get_by_role("menuitem", name="Revert This File").wait_for()
    arrow_down_to(w, w.page.locator("[role=menuitem]:focus", has_text="Revert This File"))
    w.keyboard.press("Enter")
    expect(w.dialog).to_contain_text("did to package.json")
    w.keyboard.press("Enter")
    w.notification("Reverted")
    assert "dayjs" not in shop.read("package.json") and (shop / "node_modules/dayjs").exists()


def test_a_turns_changes_and_kept_edits(w, shop):
    w.open(folder=shop.root)
    w.command("View: Show Checkpoints")
    w.row_action("Let customers use a coupon at checkout", "Open Changes")
    expect(w.editor.locator(".multiDiffEditor")).to_contain_text("coupon.apply")

    w.open_file(shop / "shop/cart.py")
    w.keyboard.type("# unsaved\n")
    w.wait_until_dirty()
    before = shop.snapshot()
    w.row_action("Saved before-coupons", "Restore This Checkpoint")
    w.answer("Cancel", "Save your edits first?")
    assert shop.snapshot() == before
    w.command("File: Revert File")

    w.row_action("Saved before-coupons", "Restore This Checkpoint")
    w.answer("Keep My Edits…", "README.md (may be your own edit)")
    w.answer("Restore", "Kept, because")
    w.answer("OK", "Restored")
    assert ("shipping" in shop.read("README.md"), (shop / "shop/coupons.py").exists()) == (True, False)


def test_a_database_an_image_and_a_conflict(w, shop):
    with api.open(shop.root) as workspace:
        with workspace.record("migrate"), closing(sqlite3.connect(shop / "dev.db")) as database:
            database.executescript("CREATE TABLE coupons (code); INSERT INTO coupons VALUES ('TEN')")
        with workspace.record("draw"):
            shutil.copy(PICTURE, shop / "logo.png")
        with workspace.record("raise the tax"):
            shop.write("shop/cart.py", shop.read("shop/cart.py").replace("0.00", "0.25"))
    w.open(folder=shop.root)
    w.command("View: Show Checkpoints")
    w.row("migrate").click()
    w.line("table coupons: created, 1 row").wait_for()

    w.row("draw").click()
    width = int.from_bytes(PICTURE.read_bytes()[16:20], "big")
    expect(w.status_bar).to_contain_text(f"{width}x")  # the viewer gives the size once it has the image

    before = shop.snapshot()
    w.row_action("Edit cart.py", "Revert Entry")
    w.answer("OK", "later changes conflict with it in 'shop/cart.py'", "Nothing was changed.")
    assert shop.snapshot() == before
