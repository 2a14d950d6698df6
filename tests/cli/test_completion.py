"""Completion, through each shell's own completion of git."""

import os

import pexpect
import pytest
from support import Project


@pytest.fixture
def saved(project):
    project.ckpt("save", "before-auth")
    project.run("touch new")
    Project.create(project.root.parent / "other").ckpt("save", "elsewhere")
    return project


def words(project, *typed):
    return [each["word"] for each in project.json("completion", "--", *typed)]


def test_candidates(saved):
    assert words(saved, "re") == ["restore", "redo", "revert", "recover"]
    assert words(saved, "restore", "--dry-run", "") == ["before-auth", "latest", "2", "1"]
    assert words(saved, "restore", "--k") == ["--keep-outside"]
    assert words(saved, "restore", "latest", "--", "s") == [":files"]
    assert words(saved, "revert", "") == ["2", "1"]
    assert words(saved, "init", "") == ["bash", "zsh", "fish"]
    assert words(saved, "save", "-m", "") == []
    assert words(saved, "task", "ver") == ["verify"]


def test_outside_a_repository_it_is_silent(empty):
    done = empty.ckpt("completion", "--", "restore", "", cwd="..")
    assert (done.stdout, done.stderr) == ("", "")


LINES = {
    "git ckpt resto": "git ckpt restore",
    "git ckpt restore bef": "git ckpt restore before-auth",
    "git ckpt restore --keep-o": "git ckpt restore --keep-outside",
    "git -C ../other ckpt restore el": "git -C ../other ckpt restore elsewhere",
    "git ckpt diff latest -- READ": "git ckpt diff latest -- README.md",
}

SET_UP = {
    "bash": (["--norc"], '. /usr/share/bash-completion/completions/git; eval "$(git ckpt completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u; bindkey -e; eval "$(git ckpt completion zsh)"'),
}


@pytest.mark.parametrize("shell", SET_UP)
def test_the_tab_key(saved, needs, shell):
    if shell == "bash" and not os.path.exists("/usr/share/bash-completion/completions/git"):
        pytest.skip("needs git's completion for bash")
    options, line = SET_UP[shell]
    terminal = pexpect.spawn(needs(shell), options, cwd=saved.root, env={**os.environ, "TERM": "xterm"}, timeout=60)
    try:
        terminal.sendline(f"{line}; echo loaded$((1+1))")
        terminal.expect("loaded2")
        for typed, completed in LINES.items():
            terminal.sendline(f"{typed}\t\x01printf '<%s>' ")  # Ctrl-A, to print the line and not run it
            terminal.expect(r"<git>\S*>")
            assert terminal.after.decode().startswith("".join(f"<{word}>" for word in completed.split()[:2]))
            assert f"<{completed.split()[-1]}>" in terminal.after.decode()
    finally:
        terminal.close(force=True)


def test_fish(saved, needs):
    for typed, completed in LINES.items():
        script = "git ckpt completion fish | source; complete --do-complete $argv[1]"
        offered = saved.call(needs("fish"), "-c", script, typed).stdout.splitlines()
        assert {line.partition("\t")[0] for line in offered} == {completed.split()[-1]}
