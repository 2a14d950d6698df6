"""Checks the editors that `install` has set up.

Vim and Neovim save a file, with our plugin and none of the user's settings. VS Code cannot do that without a window, so
it is asked whether it has this installation's extension, and the announcement that it would make is sent for it.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import Probe
from git_ckpt.editors import VSCODE, vscode
from git_ckpt.editors.vim import TITLES, Plugin
from git_ckpt.errors import CkptError
from git_ckpt.platform.installation import client_words

_WITHOUT_SETTINGS = ("-u", "NONE", "-i", "NONE", "-N", "-n", "-es")


def check(probe: Probe) -> Iterator[Finding]:
    plugins = [plugin for plugin in map(Plugin, TITLES) if plugin.is_present()]
    for plugin in plugins:
        yield _check_plugin(probe, plugin)
    with_extension = vscode.set_up_editors()
    for editor in with_extension:
        yield _check_extension(probe, editor)
    present = [*filter(shutil.which, TITLES), *([VSCODE] if vscode.available_editors() else [])]
    if present and not (plugins or with_extension):
        yield Finding("editors", NOTE, "no editor announces its saves", f"git ckpt install {'|'.join(present)}")


def _check_extension(probe: Probe, editor: vscode.Editor) -> Finding:
    if not shutil.which(editor.program):
        return Finding(VSCODE, NOTE, f"the extension was installed in {editor.title}, but '{editor.program}' is gone")
    reinstall = f"git ckpt install {VSCODE}"
    try:
        version = editor.installed_version()
    except CkptError as error:
        return Finding(VSCODE, PROBLEM, error.message, f"see that {editor.title} starts, and run '{reinstall}'")
    if version != vscode.extension_version():
        fault = "is from another installation or release" if version else "has been removed"
        return Finding(VSCODE, PROBLEM, f"the extension in {editor.title} {fault}", reinstall)
    file = probe.new_file()
    Path(file).touch()
    complaint = probe.fire([*client_words(), "editor"], json.dumps({"editor": VSCODE, "event": "saved", "path": file}))
    if probe.was_announced(file):
        return Finding(VSCODE, OK, f"the extension in {editor.title} is up to date, and its hook works")
    detail = "a sample announcement was not recorded" + (f" ({complaint})" if complaint else "")
    return Finding(VSCODE, PROBLEM, detail, "install git ckpt again")


def _check_plugin(probe: Probe, plugin: Plugin) -> Finding:
    editor = plugin.editor
    reinstall = f"git ckpt install {editor}"
    if not plugin.is_current():
        return Finding(editor, PROBLEM, f"{plugin.path} is from another installation or release", reinstall)
    program = shutil.which(editor)
    if program is None:
        return Finding(editor, NOTE, f"{plugin.path} is there, but '{editor}' is not on PATH")
    file = probe.new_file()
    complaint = probe.fire([program, *_WITHOUT_SETTINGS, "-S", plugin.path, "-c", "write", "-c", "quit", file], "")
    if probe.was_announced(file):
        return Finding(editor, OK, f"a sample save was announced ({plugin.path})")
    detail = "a sample save was not announced" + (f" ({complaint})" if complaint else "")
    return Finding(editor, PROBLEM, detail, "the plugin needs Neovim, or Vim 8 or later with +job")
