"""Saves a file in each editor that has our plugin. The editor loads only that, and none of the user's settings."""

import shutil
from collections.abc import Iterator

from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import Probe
from git_ckpt.editors import TITLES, Plugin

_WITHOUT_SETTINGS = ("-u", "NONE", "-i", "NONE", "-N", "-n", "-es")


def check(probe: Probe) -> Iterator[Finding]:
    plugins = [plugin for plugin in map(Plugin, TITLES) if plugin.is_present()]
    for plugin in plugins:
        yield _check(probe, plugin)
    if not plugins and (present := [editor for editor in TITLES if shutil.which(editor)]):
        yield Finding("editors", NOTE, "no editor announces its saves", f"git ckpt install {'|'.join(present)}")


def _check(probe: Probe, plugin: Plugin) -> Finding:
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
