"""code-server in a headless Chromium, driven as a person would drive it. Nothing leaves loopback."""

import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from playwright.sync_api import Error, expect, sync_playwright
from playwright.sync_api import TimeoutError as PlaywrightTimeoutError

PATIENCE = 180_000  # milliseconds; only a failure waits that long
_ONE_TRY = 5000  # of a step that is safe to repeat
SETTINGS = {
    "chat.disableAIFeatures": True,
    "editor.cursorBlinking": "solid",
    "editor.hover.delay": 0,
    "editor.minimap.enabled": False,
    "editor.quickSuggestions": {"other": "off"},
    "explorer.confirmDelete": False,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
    "files.enableTrash": False,
    "files.participants.timeout": 0,
    "git.enabled": False,
    "json.schemaDownload.enable": False,
    "npm.fetchOnlinePackageInfo": False,
    "security.workspace.trust.startupPrompt": "never",
    "workbench.editor.languageDetection": False,
    "workbench.reduceMotion": "on",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def serving(words, **options):
    """Runs a program in a process group of its own, and ends that group afterwards."""
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # after SIGTERM, code-server restarts its file watcher


def launcher(directory, program, path):
    """Writes a `code-server` for conda-forge's, which keeps extensions in its prefix and runs the `node` on PATH.

    Returns `path` with it first.
    """
    directory.mkdir(parents=True)
    script = directory / "code-server"
    script.write_text(
        f"""#!/bin/sh
PATH={shlex.quote(os.path.dirname(program))}:$PATH
case "$*" in *--extensions-dir*) ;; *) set -- --extensions-dir "$HOME/extensions" "$@";; esac
exec {shlex.quote(program)} "$@"
"""
    )
    script.chmod(0o755)
    return f"{directory}{os.pathsep}{path}"


@contextmanager
def code_server(environment, *options):
    """Gives the address and the password of a code-server with that HOME's extensions and settings."""
    password = secrets.token_hex(8)
    words = ["code-server", "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check", *options]
    with serving(words, env={**environment, "EXTENSIONS_GALLERY": "{}", "PASSWORD": password}) as server:
        address = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))
        yield address, password


@contextmanager
def demo(environment):
    """Runs the documented command. Gives its process, and the address and the password that it prints."""
    with serving(["git-ckpt", "drill", "--vscode", "--program", "code-server"], env=environment) as drill:
        found = next(found for line in drill.stdout if (found := re.match(r"Open (\S+) .* (\w+)$", line)))
        try:
            yield drill, found.groups()
        finally:
            drill.terminate()  # its server is in another process group, which it ends itself
            drill.wait()


def configure(home, program=""):
    """`program` is `gitCkpt.path`. As a setting of the machine, it has a file of its own."""
    for scope, settings in (("User", SETTINGS), ("Machine", {"gitCkpt.path": str(program)})):
        (directory := home / ".local/share/code-server" / scope).mkdir(parents=True, exist_ok=True)
        (directory / "settings.json").write_text(json.dumps(settings))


@contextmanager
def browser(address, password, size=(1280, 720), **options):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        page = chromium.new_page(viewport={"width": size[0], "height": size[1]}, locale="en-US", **options)
        page.set_extra_http_headers({"Accept-Encoding": "identity"})  # compressing is most of the server's work
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        # It sets the page's cookie. The retries are for a server that is still starting.
        while not _log_in(page, address, password):
            page.wait_for_timeout(200)
        yield Workbench(page, address)
        chromium.close()


def _log_in(page, address, password):
    try:
        assert page.request.post(f"{address}login", form={"password": password}, max_redirects=0).status == 302
    except Error as error:
        if "ECONNREFUSED" not in error.message:
            raise
        return False
    return True


def _until_it_works(step, between=lambda: None):
    deadline = time.monotonic() + PATIENCE / 1000
    while True:
        try:
            return step()
        except PlaywrightTimeoutError:
            if time.monotonic() > deadline:
                raise
            between()


class Workbench:
    def __init__(self, page, address):
        self.page, self.address, self.keyboard = page, address, page.keyboard
        self.side_bar = page.locator(".part.sidebar")
        self.status_bar = page.locator(".part.statusbar")
        self.editor = page.locator(".part.editor")
        self.dialog = page.locator(".monaco-dialog-box")
        self.quick_input = page.locator(".quick-input-widget")
        self.tab = page.locator(".tab.active")

    def open(self, **what):
        """`what` is a `folder`, or a `workspace` file."""
        self.page.goto(f"{self.address}?{urlencode(what)}")
        self.status_bar.wait_for()

    @contextmanager
    def pictured_on_failure(self, path):
        try:
            yield self
        except Exception:
            self.page.screenshot(path=path)
            raise

    def command(self, title):
        """Runs it from the Command Palette, which lists only the commands that there were when it opened."""

        def look_for_it():
            self.keyboard.press("F1")
            self.quick_input.locator("input").fill(f">{title}", timeout=_ONE_TRY)
            self.choice(title).wait_for(timeout=_ONE_TRY)

        _until_it_works(look_for_it, between=lambda: self.keyboard.press("Escape"))
        self.pick(title)

    def trust(self):
        self.side_bar.get_by_role("button", name="Manage Workspace Trust").click()
        self.page.get_by_role("button", name="Trust", exact=True).click()
        self.page.locator(".monaco-modal-editor-block .codicon-close").first.click()

    def open_file(self, path):
        self.keyboard.press("Control+p")
        self.quick_input.locator("input").fill(str(path))
        self.quick_input.locator(".monaco-list-row", has=self._label(path.name)).first.click()
        expect(self.tab).to_have_text(path.name)
        expect(self.editor.locator(".monaco-editor.focused")).to_be_visible()

    def choice(self, text):
        return self.quick_input.locator(".monaco-list-row", has_text=text).first

    def pick(self, text):
        self.choice(text).click()

    def row(self, label):
        """The topmost row of the side bar that has exactly this label."""
        return self.side_bar.locator(".monaco-list-rows > .monaco-list-row", has=self._label(label)).first

    def open_row(self, label):
        """Clicks an entry until its diff is open. The list may be redrawn under the pointer."""

        def click():
            self.row(label).click()
            self.tab.filter(has_text=label).wait_for(timeout=_ONE_TRY)

        _until_it_works(click)

    def _label(self, text):
        return self.page.locator(".label-name", has_text=re.compile(f"^{re.escape(text)}$"))

    def expand(self, label):
        self.row(label).locator(".monaco-tl-twistie").click()

    def row_action(self, label, title):
        """A row shows its buttons only under the pointer, and a new entry may move it away from there."""
        button = self.row(label).get_by_role("button", name=title)

        def point_at_it():
            self.row(label).hover()
            button.hover(timeout=_ONE_TRY)

        _until_it_works(point_at_it)
        button.click()

    def line(self, text, side=""):
        """A line of the open editor. In a diff, `side` is `.original` or `.modified`."""
        return self.editor.locator(f"{side} .view-lines:not(.line-delete) > .view-line", has_text=text).first

    def hover_over(self, text):
        """Gives the hover of a line."""
        hover = self.editor.locator(".monaco-hover:not(.hidden)").first

        def point_at_it():
            self.line(text).locator("span span").last.hover()
            hover.wait_for(timeout=_ONE_TRY)

        _until_it_works(point_at_it, between=lambda: self.page.mouse.move(0, 0))
        return hover

    def wait_until_dirty(self):
        expect(self.tab).to_have_class(re.compile("dirty"))

    def answer(self, button, *texts):
        """Waits for a dialog with these texts, and presses a button."""
        for text in texts:
            expect(self.dialog).to_contain_text(text)
        self.dialog.get_by_role("button", name=button, exact=True).click()

    def notification(self, text):
        found = self.page.locator(".notification-toast", has_text=text).first
        found.wait_for()
        return found
