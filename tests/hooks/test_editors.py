"""The plugin in the real Vim and Neovim, and the client that it calls."""

import json
import os
import signal
import time

import pytest
from hook_client import Session
from inprocess import actions, in_process  # noqa: F401
from shells import enable

from git_ckpt.doctor import editors, probe
from git_ckpt.editors.vim import Plugin
from git_ckpt.platform.installation import client_words

pytest_plugins = "shells"

EDITORS = ("vim", "nvim")


def announced(project, count):
    """Waits until that many paths have been announced, which the editor does not do. Returns each one's editor."""
    deadline = time.monotonic() + 30
    while True:
        found = {path: entry["editor"] for entry in project.json("log") if "editor" in entry for path in entry["paths"]}
        if len(found) >= count or time.monotonic() > deadline:
            return found


def announce(project, fields, **options):
    message = fields if isinstance(fields, str) else json.dumps(fields)
    return project.call(*client_words(), "editor", stdin=message, **options)


@pytest.mark.linux("file names that are not UTF-8")
@pytest.mark.parametrize("editor", EDITORS)
def test_saves_in_the_real_editor_survive_the_undo_of_a_formatter(project, needs, editor, home):
    needs(editor)
    enable(project).ckpt("install", editor)
    contents = {
        "README.md": "# project\n",
        'odd "name" \\ \t é %.txt': "no last newline",
        os.fsdecode(b"latin-\xe9"): os.fsdecode(b"caf\xe9\r\nline\r\n"),
        "nul.bin": "a\0b\n",
        "large.txt": "line\n" * 250_000,
    }
    for name, text in contents.items():
        project.write(name, text)
    project.write(home / "elsewhere.txt", "")
    project.write(home / ".vimrc", "set wildignore=*.bin\n")
    without_screen = ["--headless"] if editor == "nvim" else ["--not-a-term"]
    with Session(project).running("black ."):
        project.write("src/app.py", "formatted\n")
        commands = ["-c", "silent argdo call setline(1, 'mine' . getline(1)) | write", "-c", "quit"]
        project.call(editor, *without_screen, *commands, home / "elsewhere.txt", *contents)
        assert announced(project, len(contents)) == dict.fromkeys(contents, editor)
    assert actions(project.json("undo")) == {"src/app.py": "modify"}
    assert all(project.read(name).startswith("mine") for name in contents)
    (heard,) = project.json("status")["recording"]["editors"]
    assert (heard["name"], heard["installed"], bool(heard["last_heard"])) == (editor, True, True)


@pytest.mark.parametrize("editor", EDITORS)
def test_an_editor_that_is_started_from_the_hooked_shell_is_a_person(project, needs, terminal, editor):
    needs(editor)
    enable(project).ckpt("install", editor)
    shell = terminal("bash")
    shell.run("echo wanted > work.txt")
    shell.send(f"{editor} README.md\r")
    shell.expect("project")
    shell.send("Gomine\x1b:wq\r")
    shell.prompt()
    assert announced(project, 1) == {"README.md": editor}
    assert "may be your own edit" in shell.run("git ckpt undo")
    assert (shell.status, project.read("README.md"), project.read("work.txt")) == (1, "# project\nmine\n", "wanted\n")


@pytest.mark.linux("the observer")
def test_what_the_observer_sees_an_editor_write_is_still_a_persons(project, needs):
    needs("vim")
    project.ckpt("run", "--observe", "--", "vim", "--not-a-term", "-c", "normal Omine", "-c", "wq", "README.md")
    assert "'README.md'" in project.ckpt("undo", status=1).stderr
    assert project.read("README.md") == "mine\n# project\n"


@pytest.mark.parametrize("editor", EDITORS)
def test_install_doctor_and_uninstall(project, needs, editor, home, tmp_path):
    needs(editor)
    done = project.json("install", editor, cwd=tmp_path)
    assert (done["changed"], done["enabled"], project.json("install", editor)["changed"]) == (True, False, False)
    assert not (project / ".git/ckpt/enabled").exists()
    plugin = home / done["path"]
    with probe.scratch() as scratch:
        assert [(each.check, each.status) for each in editors.check(scratch)] == [(editor, "ok")]
        plugin.write_text(plugin.read_text().replace(client_words()[0], "/gone/git-ckpt-hook"))
        assert [(each.status, each.fix) for each in editors.check(scratch)] == [
            ("problem", f"git ckpt install {editor}")
        ]
    saved = project.call(editor, "-u", "NONE", "-N", "-es", "-S", plugin, "-c", "wq", "new")
    assert (saved.stdout, saved.stderr, project.read("new")) == ("", "", "")

    assert [project.json("uninstall", editor)["changed"] for _ in range(2)] == [True, False]
    assert not plugin.parent.exists()
    project.write(plugin, "the user's own\n")
    assert "did not write it" in project.ckpt("install", editor, status=1).stderr
    assert (project.json("uninstall", editor)["changed"], plugin.read_text()) == (False, "the user's own\n")


def test_vims_plugin_goes_beside_a_vimrc_in_the_xdg_directory(project, home):
    project.write(home / ".config/vim/vimrc", "")
    assert Plugin("vim").path == str(home / ".config/vim/plugin/git-ckpt.vim")
    project.write(home / ".vimrc", "")
    assert Plugin("vim").path == str(home / ".vim/plugin/git-ckpt.vim")


def test_the_client_returns_although_the_daemon_is_stuck(project):
    session = Session(enable(project))
    session.begin("black .")
    daemon = project.json("daemon", "status")["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        message = {"editor": "other", "event": "saved", "path": str(project.write("notes", "mine\n"))}
        done = project.call("git", "ckpt", "hook", "editor", stdin=json.dumps(message))
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert (done.stdout, done.stderr, announced(project, 1)) == ("", "", {"notes": "other"})


def test_a_bad_announcement_is_refused_and_one_for_no_workspace_leaves_nothing(project):
    good = {"editor": "x", "event": "saved", "path": str(project / "README.md")}
    bad = {
        "not a JSON object": json.dumps(good)[:-1],
        "'editor'": {**good, "editor": 1},
        "'event'": {**good, "event": "opened"},
        "'path'": {**good, "path": "README.md"},
        "'from'": {**good, "event": "renamed"},
        "'sha256'": {**good, "sha256": "abc"},
        "64 KiB": {**good, "more": "x" * 70_000},
    }
    for cause, fields in bad.items():
        assert cause in announce(project, fields, status=1).stderr
    assert announce(project, good).stderr == ""
    assert not (project / ".git/ckpt").exists()
