"""code-server in a headless Chromium, driven as a person would drive it. Nothing leaves loopback."""

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from playwright.sync_api import Error, expect, sync_playwright

PATIENCE = 60_000  # milliseconds; only a failure waits that long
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
                os.killpg(process.pid, signal.SIGTERM)


def launcher(directory, program):
    """Writes a `code-server` that keeps its extensions in HOME. conda-forge's keeps them in its own prefix.

    Returns a PATH that has it first.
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
    return f"{directory}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def code_server(*options):
    """Gives the address and the password of a code-server with this HOME's extensions and settings."""
    password = secrets.token_hex(8)
    words = ["code-server", "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check", *options]
    with serving(words, env={**os.environ, "EXTENSIONS_GALLERY": "{}", "PASSWORD": password}) as server:
        address = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))
        yield address, password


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

    def command(self, title):
        """Runs it from the Command Palette."""
        self.keyboard.press("F1")
        self.quick_input.locator("input").fill(f">{title}")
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

    def _label(self, text):
        return self.page.locator(".label-name", has_text=re.compile(f"^{re.escape(text)}$"))

    def expand(self, label):
        self.row(label).locator(".monaco-tl-twistie").click()

    def row_action(self, label, title):
        self.row(label).hover()
        self.row(label).get_by_role("button", name=title).click()

    def line(self, text, side=""):
        """A line of the open editor. In a diff, `side` is `.original` or `.modified`."""
        return self.editor.locator(f"{side} .view-lines:not(.line-delete) > .view-line", has_text=text).first

    def hover_over(self, text):
        """Gives the hover of a line."""
        self.line(text).locator("span span").last.hover()
        return self.editor.locator(".monaco-hover:not(.hidden)").first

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
