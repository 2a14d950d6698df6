"""The extension in the real code-server. One session walks through the main things, and a long run adds more."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from forked import ForkedProject
from playwright.sync_api import expect
from support import IS_LONG_RUN
from workbench import PATIENCE, browser, code_server, configure, demo, launcher

from git_ckpt.cli.drill.demo import Demo
from git_ckpt.platform.installation import client_words

HOSTILE = "[run](command:workbench.action.reloadWindow) $(zap) <b>bold</b> **x** www.example.com"
ODD_NAME = "-[a](command:b) $(zap) *.txt"


@pytest.fixture
def programs(needs, tmp_path, monkeypatch):
    needs("chromium")
    monkeypatch.setenv("PATH", launcher(tmp_path / "bin", needs("code-server"), os.environ["PATH"]))


@pytest.fixture
def shop(programs, tmp_path):
    Demo(tmp_path / "shop", os.environ).create()
    return ForkedProject(tmp_path / "shop")


def send(project, event, **fields):
    message = {"agent": "agent", "conversation": "test", "event": event, **fields}
    project.call(*client_words(), "agent", "json", stdin=json.dumps(message))


def announced(project, *paths):
    """Waits until the newest change to each path is the editor's. The editor does not wait for its announcements."""
    deadline = time.monotonic() + PATIENCE / 1000
    while True:
        editors = {path: entry.get("editor") for entry in reversed(project.json("log")) for path in entry["paths"]}
        if all(editors.get(path) == "vscode" for path in paths):
            return
        assert time.monotonic() < deadline, editors
        time.sleep(0.1)


def shows_as_text(locator, text):
    """The extension breaks `](` and `$(` with a space that has no width, where the editor would interpret them."""
    expect(locator).to_contain_text(re.compile("\u200b?".join(map(re.escape, text))))
    assert locator.locator("a[href*=command], a[data-href*=reload], a[data-href*=example], .codicon-zap").count() == 0


def test_a_review_from_start_to_finish(shop, home, tmp_path):
    calls = tmp_path / "calls"
    script = f'#!/bin/sh\necho "$*" >> {calls}\nexec {shutil.which("git-ckpt")} "$@"\n'
    logging = shop.write(tmp_path / "logging", script, 0o755)
    configure(home, logging)
    assert shop.ckpt("install", "vscode").stdout == "Installed the extension for code-server\n"
    with code_server(os.environ) as server, browser(*server) as w, w.pictured_on_failure(tmp_path / "failure.png"):
        w.open(folder=shop.root)
        w.page.get_by_role("tab", name="Checkpoints").click()
        expect(w.side_bar).to_contain_text("runs nothing in a workspace that you do not trust")
        w.command("git ckpt: Show Log")  # which shows that the extension has started
        w.page.locator(".part.panel .output-view").wait_for()
        w.keyboard.press("Control+j")
        assert not calls.exists()
        w.trust()
        expect(w.status_bar).to_contain_text("ckpt: recording")

        revert_one_hunk(w, shop)
        hover_and_history(w, shop)
        undo_a_live_turn_with_unsaved_edits(w, shop)
        if IS_LONG_RUN:
            rename_and_delete(w, shop)
            save_and_restore(w, shop)
    assert "log --json -n 100\n" in calls.read_text()


def revert_one_hunk(w, shop):
    expect(w.row("Add a coupons table")).to_contain_text("effect stands")
    expect(w.row("Your edit")).to_contain_text("README.md")
    w.open_row("Edit cart.py")
    expect(w.line("TAX =", ".original")).to_contain_text("0.20")
    w.line("0.00", ".modified").click()
    w.editor.get_by_role("button", name="Revert Hunk").click()
    expect(w.dialog).to_contain_text('Will put back:• TAX = Decimal("0.20")')
    assert "0.00" in shop.read("shop/cart.py")
    w.answer("Revert")
    w.notification("Exact in what was asked for")
    assert '"0.20"' in shop.read("shop/cart.py") and "coupon.apply" in shop.read("shop/cart.py")


def hover_and_history(w, shop):
    w.open_file(shop / "shop/cart.py")
    expect(w.hover_over("coupon.apply")).to_contain_text(re.compile("Let customers use a coupon.*Edit cart.py"))
    w.command("git ckpt: Show File History")
    expect(w.choice("Reverted #")).to_be_visible()
    w.keyboard.press("ArrowDown")
    w.keyboard.press("Enter")
    expect(w.tab).to_contain_text("Edit cart.py)")


def undo_a_live_turn_with_unsaved_edits(w, shop):
    send(shop, "prompt", prompt=HOSTILE)
    call = {"tool": "Bash", "command": "sh generate.sh"}
    send(shop, "before", call=call)
    expect(w.row("sh generate.sh")).to_contain_text("running")
    shop.write(ODD_NAME, "generated\n")
    shop.write("shop/coupons.py", shop.read("shop/coupons.py") + "# generated\n")
    send(shop, "after", call=call, exit=0)
    send(shop, "stop")
    expect(w.row("sh generate.sh")).to_contain_text("2 files")
    shows_as_text(w.row(HOSTILE), HOSTILE)

    w.open_file(shop / "shop/coupons.py")
    shows_as_text(w.hover_over("# generated"), HOSTILE)
    w.keyboard.press("Control+Home")
    w.keyboard.type("# mine\n")
    w.wait_until_dirty()
    w.command("git ckpt: Undo the Last")
    w.answer("Save and Continue", "shop/coupons.py")
    shows_as_text(w.dialog, ODD_NAME)
    w.answer("Undo")
    shows_as_text(w.notification("Undid"), HOSTILE[:50])
    text = shop.read("shop/coupons.py")
    assert (text.startswith("# mine\n"), "generated" in text, (shop / ODD_NAME).exists()) == (True, False, False)
    expect(w.row(HOSTILE)).to_contain_text("undone")
    assert ["shop/coupons.py"] in [entry["paths"] for entry in shop.json("log") if entry.get("editor") == "vscode"]


def rename_and_delete(w, shop):
    w.page.get_by_role("tab", name="Explorer").click()
    w.row("coupons.py").click()
    w.keyboard.press("F2")
    w.side_bar.locator(".monaco-list-row input").fill("vouchers.py")
    w.keyboard.press("Enter")
    announced(shop, "shop/coupons.py", "shop/vouchers.py")
    w.row("cart.py").click()
    w.keyboard.press("Delete")
    announced(shop, "shop/cart.py")


def save_and_restore(w, shop):
    w.status_bar.get_by_role("button", name="ckpt: recording").click()
    w.pick("Save Checkpoint")
    expect(w.quick_input).to_contain_text("changed since before-coupons")
    w.quick_input.locator("input").fill("reviewed")
    w.keyboard.press("Enter")
    w.notification("Saved reviewed")

    w.command("git ckpt: Restore Checkpoint")
    w.pick("before-coupons")
    expect(w.dialog).to_contain_text(re.compile("Cannot be taken back:.*alembic upgrade head", re.DOTALL))
    shop.write("late.txt", "written while the plan was open\n")
    w.answer("Restore", "node_modules/dayjs/locale/ (140 files)")
    w.answer("Restore", "this is a new plan", "late.txt")
    w.answer("OK", "Restored checkpoint before-coupons", "Partial: 1 effect still stands")
    assert shop.json("diff", "before-coupons")["changes"] == []


if IS_LONG_RUN:

    def test_install_doctor_and_uninstall(shop):
        assert [shop.json("install", "vscode")["changed"] for _ in range(2)] == [True, False]
        findings = shop.json("doctor", status=None)["findings"]
        assert [each["status"] for each in findings if each["check"] == "vscode"] == ["ok"]
        assert [shop.json("uninstall", "vscode")["changed"] for _ in range(2)] == [True, False]
        assert "git-ckpt" not in shop.call("code-server", "--list-extensions", env={"EXTENSIONS_GALLERY": "{}"}).stdout

    def test_the_demo_opens_the_timeline_and_ends_with_all_that_it_started(programs, needs, tmp_path):
        (scratch := tmp_path / "scratch").mkdir()
        with demo({**os.environ, "TMPDIR": str(scratch)}) as (drill, server):
            with browser(*server) as workbench:
                workbench.open()
                workbench.row("Edit cart.py").wait_for()
            drill.send_signal(signal.SIGINT)
            assert drill.wait(PATIENCE / 1000) == 0
            assert list(scratch.glob("git-ckpt-*")) == []
            deadline = time.monotonic() + PATIENCE / 1000  # a killed process takes a moment to go
            while left := subprocess.run([needs("pgrep"), "-af", f"{scratch}/"], capture_output=True).stdout:
                assert time.monotonic() < deadline, left
                time.sleep(0.1)
