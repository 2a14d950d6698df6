"""`drill --vscode`: opens the demo repository in an editor that has a scratch profile, with only our extension."""

import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from git_ckpt import api
from git_ckpt.cli.child import unwinding_on_signals
from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.drill.demo import Demo
from git_ckpt.errors import CkptError, UsageError

_EDITOR_SETTINGS = {
    "chat.disableAIFeatures": True,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
    "json.schemaDownload.enable": False,
    "npm.fetchOnlinePackageInfo": False,
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "window.autoDetectColorScheme": True,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
    "workbench.tree.indent": 14,
}
_SUGGESTION = (
    "Click 'Edit cart.py' under Checkpoints. The agent also set the tax to zero:\n"
    "right-click its new line, and choose 'Revert Hunk'."
)


def run(console: Console, program: str | None) -> int:
    if console.wants_json:
        raise UsageError("drill --vscode prints no JSON")
    program = api.vscode_programs(program)[0]
    with (
        unwinding_on_signals(),
        tempfile.TemporaryDirectory(prefix="git-ckpt-demo-", ignore_cleanup_errors=True) as top,
    ):
        scratch = Path(top).resolve()
        environment = _environment(scratch)
        demo = Demo(scratch / "shop", environment)
        console.say("A demo in a scratch repository and a scratch editor profile. Nothing of yours is touched.")
        try:
            demo.create()
            _open(console, [program, *_make_profile(demo, program, scratch)], demo.root, environment)
        except KeyboardInterrupt:
            pass  # which is how the demo is ended
        finally:
            with suppress(CkptError, OSError):  # the user may have deleted the repository
                demo.ckpt("daemon", "stop")
    return DONE


def _environment(scratch: Path) -> dict[str, str]:
    """HOME stays, since a window needs the desktop's files. VSCODE_ variables would reach an editor that is running."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "VSCODE_"))}
    homes = {f"XDG_{kind}_HOME": str(scratch / kind.lower()) for kind in ("CONFIG", "DATA", "STATE")}
    return {**kept, **homes, "EXTENSIONS_GALLERY": "{}"}


def _make_profile(demo: Demo, program: str, scratch: Path) -> list[str]:
    """Returns the options that choose it."""
    settings = scratch / "profile/User/settings.json"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps(_EDITOR_SETTINGS))
    options = ["--user-data-dir", str(scratch / "profile"), "--extensions-dir", str(scratch / "extensions")]
    demo.ckpt("install", "vscode", "--vsix", package := str(scratch / "git-ckpt.vsix"))
    demo.run(program, *options, "--install-extension", package)
    return options


def _open(console: Console, words: list[str], root: Path, environment: dict[str, str]) -> None:
    """Returns once the editor has ended."""
    words = [*words, "--disable-workspace-trust", "--disable-telemetry"]
    if os.path.basename(words[0]) == "code-server":
        address, password = f"127.0.0.1:{_free_port()}", secrets.token_hex(8)
        words += ["--bind-addr", address, "--disable-update-check"]
        environment = {**environment, "PASSWORD": password}
        environment.pop("HASHED_PASSWORD", None)  # it would take precedence
        console.write(f"Open http://{address}/ with the password {password}\n")
        console.say(_SUGGESTION, "Press Ctrl-C to end the demo.")
    else:
        words += ["--new-window", "--wait"]
        console.say(_SUGGESTION, "Close the window to end the demo.")
    with subprocess.Popen(
        [*words, root], env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
    ) as editor:
        try:
            if status := editor.wait():
                raise CkptError(f"'{words[0]}' exited with {status}")
        finally:
            with suppress(ProcessLookupError):  # the whole group, since the program may be a script around the editor
                os.killpg(editor.pid, signal.SIGKILL)
            editor.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
