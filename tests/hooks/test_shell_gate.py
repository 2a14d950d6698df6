"""A line that the gate refuses does not run, not even in part."""

import re

import pytest
from shells import CTRL_C, SHELLS, UP, bash_is_old, commands

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")

REFUSED = "git ckpt approve"  # the hint that ends each refusal
HISTORY = {"bash": "HISTCONTROL=ignoreboth", "zsh": "", "fish": ""}


@pytest.fixture
def gated(terminal, enabled, tmp_path):
    """A terminal with the gate on, in a project where `git push` would reach a repository beside it."""
    enabled.git("init", "--quiet", "--bare", str(tmp_path / "remote"))
    enabled.git("remote", "add", "origin", str(tmp_path / "remote"))
    enabled.git("config", "push.default", "current")

    def start(shell, before="", after="", gate="deny"):
        enabled.configure(f'[hooks]\ndeadline = 30\n[gate]\nshell = "{gate}"\n')
        return terminal(shell, before, after)

    return start


def was_pushed(project):
    return project.git("ls-remote", "origin") != ""


def ran(project):
    return [(each["command"], each["exit"]) for each in commands(project) if each["exit"] is not None]


def refused_lines(shell):
    common = ["touch a; git push; touch b", "touch a | git push", "git push > a &"]
    if shell == "fish":
        return [*common, "begin; touch a; git push; end", "for i in 1\ntouch a\ngit push\nend", "touch a (git push)"]
    return [*common, "(touch a; git push)", "for i in 1\ndo touch a\ngit push\ndone", "x=$(git push) > a"]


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
        assert REFUSED in term.run(line), term.screen
    term.run("false")
    assert (enabled.snapshot(), was_pushed(enabled), ran(enabled)) == (before, False, [("false", 1)])
    assert len(commands(enabled)) == len(lines) + 3
    if "INT" in settings:
        assert re.search(r"trap -- .*INT|TRAPINT \(\)", term.run("trap"))


@pytest.mark.parametrize("shell", SHELLS)
def test_a_person_is_asked(shell, gated, enabled):
    term = gated(shell, HISTORY[shell], gate="ask")
    for answer in ("n\r", "\r", CTRL_C, "y\r"):
        assert (was_pushed(enabled), (enabled / "a").exists()) == (False, False)
        term.send("touch a; git push\r")
        term.expect(r"\nRun it\? \[y/N\] ")
        term.send(answer)
        term.prompt()
    assert (was_pushed(enabled), ran(enabled)) == (True, [("touch a; git push", 0)])
    assert commands(enabled)[-1]["paths"] == ["a"]


# Each puts a file's text on the command line when Ctrl-T is pressed, which is far quicker than typing it.
LOAD_LINE = {
    "bash": """load() { READLINE_LINE=$(<~/line); }; bind -x '"\\C-t": load'""",
    "zsh": "load() { BUFFER=$(<~/line) }; zle -N load; bindkey '^T' load",
    "fish": "bind \\ct 'commandline --replace (cat ~/line)'",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_end_of_a_very_long_line_is_checked(shell, gated, enabled, home):
    (home / "line").write_text(f"true {'a' * 140_000}; git push")
    term = gated(shell, LOAD_LINE[shell])
    assert REFUSED in term.run("\x14")
    assert not was_pushed(enabled)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_refused_line_can_be_recalled(shell, gated, enabled):
    term = gated(shell, HISTORY[shell])
    term.run("true", "git push")
    assert REFUSED in term.run(UP)
    assert not was_pushed(enabled)


def test_bash_asks_about_a_line_that_it_cannot_read(gated, enabled):
    term = gated("bash", HISTORY["bash"], gate="ask")
    term.send(" git push\r")
    term.expect(r"Run it\? ")
    term.run("n")
    assert not was_pushed(enabled)


@pytest.mark.parametrize("settings", ["", "HISTCONTROL=ignoreboth", "trap : INT"])
def test_bash_drops_the_rest_of_a_paste(settings, gated, enabled):
    term, text = gated("bash", settings), "touch before\ngit push\ntouch after"
    if bash_is_old():  # it does not ask the terminal to bracket a paste
        term.send(f"{text}\n")
    else:
        term.paste(text)
    term.expect(REFUSED)
    term.prompt()
    term.run("true")
    assert ran(enabled) == [("touch before", 0), ("true", 0)]
    assert (was_pushed(enabled), (enabled / "after").exists()) == (False, False)


def test_fish_sees_through_an_abbreviation_and_in_vi_command_mode(gated, enabled):
    term = gated("fish", "fish_vi_key_bindings; abbr --add gp git push")
    assert REFUSED in term.run("gp")
    term.run("bind --mode insert --sets-mode default \\cx repaint-mode")
    assert REFUSED in term.run("git push\x18")
    term.run("touch typed")  # Enter has gone back to insert mode, as ever
    assert (was_pushed(enabled), (enabled / "typed").exists()) == (False, True)


OWN_ENTER = """
    function own_enter; commandline --append ' origin'; commandline --function execute; end
    function fish_user_key_bindings; bind \\r own_enter; end
"""


def test_fish_keeps_the_users_own_enter(gated, enabled):
    gated("fish", after=OWN_ENTER).run("touch", "git push")
    assert (was_pushed(enabled), ran(enabled)) == (False, [("touch origin", 0)])


def test_fish_says_so_when_it_cannot_stop_a_line(gated, enabled):
    term = gated("fish", "bind \\cx execute")
    term.send("touch a; git push\x18")
    assert "cannot stop this line" in term.prompt()
    entry = commands(enabled)[-1]
    assert (was_pushed(enabled), entry["exit"], entry["paths"]) == (True, 0, ["a"])
    assert [effect["kind"] for effect in entry["effects"]] == ["push"]
