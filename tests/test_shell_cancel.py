"""A line that the client refuses does not run, not even in part."""

import re

import pytest
from shells import SHELLS, UP, typed

pytest_plugins = "shells"

REFUSER = """#!/bin/sh
line=$(cat)
case "$2 $line" in begin*refused*) echo 'not allowed' >&2; exit 77 ;; end*refused*) touch ended ;; esac
printf '%s\\n' "$line" | exec {client} "$@"
"""


@pytest.fixture
def gated(terminal, enabled, home):
    """A terminal whose client refuses each line that holds the word `refused`."""

    def start(shell, before="", after=""):
        client = enabled.json("init", shell)["client"][0]
        (home / "refuser").write_text(REFUSER.format(client=client))
        (home / "refuser").chmod(0o755)
        (home / "hook").write_text(enabled.ckpt("init", shell).stdout.replace(client, str(home / "refuser")))
        return terminal(shell, f"{before}\nsource ~/hook", after, hooked=False)

    return start


def refused_lines(shell):
    common = ["touch a; touch refused; touch b", "touch a | touch refused", "touch refused &", "echo > refused"]
    if shell == "fish":
        return [*common, "begin; touch refused; end", "for i in 1\ntouch refused\nend", "echo (touch refused)"]
    return [
        *common,
        "(touch refused)",
        "for i in 1\ndo touch refused\ndone",
        "x=$(touch refused)",
        "cat > refused <<E\nE",
    ]


@pytest.mark.parametrize(
    ("shell", "settings"),
    [
        *((shell, "") for shell in SHELLS),
        ("bash", "HISTCONTROL=ignoreboth; set -u -o vi"),
        ("bash", "HISTCONTROL=ignoreboth; trap : DEBUG"),
        ("bash", "trap 'touch trapped' INT"),
        ("bash", "trap '' INT; trap : DEBUG"),
        ("zsh", "TRAPINT() { touch trapped; }; bindkey -v"),
        ("zsh", "trap '' INT"),
        ("fish", "fish_vi_key_bindings"),
    ],
)
def test_the_whole_line_is_dropped(shell, settings, gated, enabled):
    before, term = enabled.snapshot(), gated(shell, settings)
    lines = refused_lines(shell)
    for line in [*lines, lines[0], lines[0]]:
        assert "\nnot allowed\n" in term.run(line), term.screen
    term.run("false")
    assert enabled.snapshot() == before
    assert typed(enabled) == [("false", 1)]
    if "INT" in settings:
        assert re.search(r"trap -- .*INT|TRAPINT \(\)", term.run("trap"))


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_refused_line_can_be_recalled(shell, gated, enabled):
    term = gated(shell, "HISTCONTROL=ignoreboth" * (shell == "bash"))
    term.run("true", "touch refused")
    assert "\nnot allowed\n" in term.run(UP)
    assert not (enabled / "refused").exists()


@pytest.mark.parametrize("settings", ["", "HISTCONTROL=ignoreboth", "trap : INT"])
def test_bash_drops_the_rest_of_a_paste(settings, gated, enabled):
    term = gated("bash", settings)
    term.paste("touch before\ntouch refused\ntouch after")
    term.expect("not allowed")
    term.prompt()
    term.run("true")
    assert typed(enabled) == [("touch before", 0), ("true", 0)]
    assert not (enabled / "after").exists()


def test_fish_sees_through_an_abbreviation_in_vi_command_mode(gated, enabled):
    term = gated("fish", "fish_vi_key_bindings; abbr --add go touch refused")
    assert "not allowed" in term.run("go")
    term.run("bind --mode insert --sets-mode default \\cx repaint-mode")
    assert "not allowed" in term.run("touch refused\x18")
    term.run("touch typed")  # Enter has gone back to insert mode, as ever
    assert [(enabled / name).exists() for name in ("refused", "typed")] == [False, True]


OWN_ENTER = """
    function own_enter; commandline --append ' also'; commandline --function execute; end
    function fish_user_key_bindings; bind \\r own_enter; end
"""


def test_fish_keeps_the_users_own_enter(gated, enabled):
    term = gated("fish", after=OWN_ENTER)
    term.run("touch one", "touch refused")
    assert typed(enabled) == [("touch one also", 0)]
    assert not (enabled / "refused").exists()


def test_fish_says_so_when_it_cannot_stop_a_line(gated):
    term = gated("fish", "bind \\cx execute")
    term.send("true refused\x18")
    assert "cannot stop this line" in term.prompt()
