"""`doctor` finds what is broken, by trying it, and its fixes work."""

import os
import shutil
import sysconfig
import tempfile

import pytest
from inprocess import in_process  # noqa: F401
from shells import LOAD, SHELLS

from git_ckpt.agents.adapters import AGENTS
from git_ckpt.doctor import machine, repository
from git_ckpt.git.repository import discover
from git_ckpt.platform import installation
from git_ckpt.restore.apply import Applier

RC = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch, home):
    (directory := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield
    assert list(directory.iterdir()) == []
    assert not any(str(directory) in record.read_text() for record in home.glob(".local/state/**/spare.json"))


def doctor(project, status, **options):
    return {each["check"]: each for each in project.json("doctor", status=status, **options)["findings"]}


def problems(project):
    """Of the repository alone, which spares a daemon."""
    return {each.check: each for each in repository.check(discover(str(project.root))) if each.status == "problem"}


def write_rc(home, shell, text):
    (home / RC[shell]).parent.mkdir(parents=True, exist_ok=True)
    (home / RC[shell]).write_text(text + "\n")
    for cache in (".local/share", ".cache"):  # or fish parses every man page
        (home / cache / "fish/generated_completions").mkdir(parents=True, exist_ok=True)


def test_every_shell_and_agent_is_fired_and_nothing_of_the_users_changes(project, home, needs):
    history = {"bash": "PROMPT_COMMAND='history -a'", "zsh": "HISTFILE=~/.zsh_history SAVEHIST=9; setopt share_history"}
    for shell in SHELLS:
        needs(shell)
        write_rc(home, shell, f"cd /\n{history.get(shell, '')}\n{LOAD[shell]}")
    for agent in AGENTS:
        project.ckpt("install", agent)
    before = project.snapshot(), project.json("log")
    found = doctor(project, 0)
    assert {found[name]["status"] for name in (*SHELLS, *AGENTS, "client", "disk", "watches", "settings")} == {"ok"}
    assert (project.snapshot(), project.json("log")) == before
    assert [path for path in home.rglob("*history") if b"probe" in path.read_bytes()] == []


def test_a_hook_that_is_named_but_does_not_fire_is_a_problem(project, home, needs, monkeypatch):
    monkeypatch.setenv("SHELL", needs("zsh"))
    write_rc(home, "zsh", "# " + LOAD["zsh"])
    write_rc(home, "bash", f"{LOAD['bash']}\nunset PS0 PROMPT_COMMAND")
    project.ckpt("install", "gemini", "--user")
    project.ckpt("install", "claude")
    client = installation.client_words()[0]
    for path, named in (
        (home / ".gemini/settings.json", "/gone"),
        (project / ".claude/settings.local.json", project.root),
    ):
        path.write_text(path.read_text().replace(client, f"{named}/git-ckpt-hook"))
    project.write("git-ckpt-hook", f"#!/bin/sh\ntouch {project.root}/ran\n", 0o755)

    found = doctor(project, 1)
    assert [found[name]["status"] for name in ("zsh", "bash", "gemini", "claude")] == ["note", *["problem"] * 3]
    assert not (project / "ran").exists()  # it could have come with a clone
    for shell in ("zsh", "bash"):
        with open(home / RC[shell], "a") as rc:
            rc.write(found[shell]["fix"].rpartition(": ")[2] + "\n")
    for agent in ("gemini", "claude"):
        project.call("sh", "-c", found[agent]["fix"])
    found = doctor(project, 0)
    assert {found[name]["status"] for name in ("zsh", "bash", "gemini", "claude")} == {"ok"}


def test_it_works_outside_a_repository_and_makes_no_store_inside_one(empty):
    assert "hooks" not in doctor(empty, 0, cwd="..")
    assert "fix: git ckpt enable\n" in empty.ckpt("doctor").stdout
    assert not (empty / ".git/ckpt").exists()


def test_what_is_wrong_with_a_repository(project, tmp_path, monkeypatch):
    project.ckpt("save", "one")
    assert problems(project) == {}
    project.write("README.md", "changed\n")
    with monkeypatch.context() as failing:
        failing.setattr(Applier, "run", lambda *_: os.stat("/no such file"))
        project.ckpt("restore", "one", status=1)
    (tmp_path / "limit").write_text("2\n")
    monkeypatch.setattr("git_ckpt.platform.limits.WATCH_LIMIT", str(tmp_path / "limit"))
    project.git("config", "--remove-section", "gc.refs/ckpt/*")
    project.configure("[vault]\nmax_size = 1\n")
    project.write(".ckpt.toml", "[scope]\nskipp = []\n")

    found = problems(project)
    assert found.keys() == {"settings", "watches", "disk", "restore", "git gc"}
    assert ("skipp" in found["settings"].detail, found["watches"].detail[:8]) == (True, "4 needed")
    project.call("sh", "-c", found["git gc"].fix)
    project.ckpt("restore", "--continue", status=None)
    assert problems(project).keys() == {"settings", "watches", "disk"}
    project.write(".git/ckpt/journal.db", "not a database" * 100)
    assert "fsck" in problems(project)["journal"].fix


def test_the_fix_for_a_manual_that_man_cannot_find_works(project, tmp_path, needs, monkeypatch):
    """As `uv tool` leaves it: in the tool's environment, which is not on PATH."""
    needs("man")
    pages = tmp_path / "a tool/share/man/man1"
    pages.mkdir(parents=True)
    shutil.copy(os.path.join(os.path.dirname(__file__), "../../man/git-ckpt.1"), pages)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path / "a tool"))
    monkeypatch.setenv("MANPATH", str(tmp_path))
    line = machine.manual().fix.partition(": ")[2]
    assert project.call("sh", "-c", f"{line}; git help ckpt").stdout.startswith("GIT-CKPT(1)")
    monkeypatch.setenv("MANPATH", str(pages.parent))
    assert machine.manual().status == "ok"


def test_settings_that_had_our_hooks_and_no_longer_parse_are_a_problem(project):
    project.ckpt("install", "claude")
    project.write(".claude/settings.local.json", "{")
    assert doctor(project, 1)["claude"]["status"] == "problem"
