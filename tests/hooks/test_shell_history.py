"""Bash shows a line only in its history. The hook reads it there, and leaves history as it would be."""

import re

import pytest
from shells import CTRL_D, PRIVATE, commands, typed

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")

HERE_DOCUMENT = "cat <<END\none \\\n\nEND"


@pytest.mark.parametrize(
    ("settings", "hidden"),
    [
        ("HISTCONTROL=ignoreboth", []),
        ("HISTCONTROL=ignoredups; HISTTIMEFORMAT='%Y '", []),
        ("HISTCONTROL=ignoreboth:erasedups; readonly HISTFILE", []),
        ("HISTIGNORE='&'", []),
        ("HISTCONTROL=erasedups; HISTIGNORE='[[:space:]]*:&:[bf]alse:pw*'", ["pwd"]),
        ("HISTIGNORE='&:pwd:exit'; PROMPT_COMMAND='history -a'; trap : DEBUG", []),
        ("HISTCONTROL=ignoreboth; PROMPT_COMMAND='history -a; history -c; history -r'", []),
        ("HISTSIZE=0", []),
    ],
)
def test_bash_history_is_as_without_hooks_and_lines_keep_their_text(settings, hidden, terminal, enabled, home):
    lines = ["true", "true", " true hush", "false", " true hush", "false", "pwd", "pwd", "true"]
    kept = []
    for hooked in (False, True):
        term = terminal("bash", f"HISTFILE=~/history-{hooked}; : > $HISTFILE; {settings}", hooked=hooked)
        term.run(*lines)
        term.run("{ history; declare -p HISTCONTROL HISTIGNORE HISTSIZE; } > ~/shown 2>&1")
        term.send("exit\r" if "exit" in settings else CTRL_D)
        term.child.wait()
        kept.append([re.sub(r"#\d+", "#", (home / name).read_text()) for name in ("shown", f"history-{hooked}")])
    assert kept[1] == kept[0]
    expected = [PRIVATE if line[0] == " " or line in hidden else line for line in lines]
    assert [command for command, _ in typed(enabled)][: len(lines)] == expected


def test_bash_never_takes_another_terminals_line_for_a_private_one(terminal, enabled):
    share = "PROMPT_COMMAND+=$'\\necho another-terminal >> $HISTFILE; history -n'"
    term = terminal("bash", "HISTCONTROL=ignorespace", share)
    nested = f'true "$({HERE_DOCUMENT}\n)"'
    term.run("true", " touch hush", HERE_DOCUMENT, f" {HERE_DOCUMENT}", nested, "false")
    assert [each["command"].split()[:2] for each in commands(enabled)] == [
        line.split()[:2] for line in ("true", PRIVATE, HERE_DOCUMENT, PRIVATE, nested, "false")
    ]


def test_bash_never_takes_a_pasted_comment_or_error_for_a_private_line(terminal, enabled):
    term = terminal("bash", "HISTCONTROL=ignoreboth")
    term.paste("# a comment\n true hush\nif true\nfi\n true hush\ntrue 'a\nb'\ntrue\ntrue\necho do''ne")
    term.expect("done\r")
    term.prompt()
    assert [command for command, _ in typed(enabled)][:-1] == [PRIVATE, PRIVATE, "true 'a\nb'", "true", "true"]
    assert len(re.findall(r"\d  true\n", term.run("history"))) == 1


def test_bash_without_history_still_takes_checkpoints(terminal, enabled):
    terminal("bash").run("set +o history", "rm README.md", "set -o history", "true")
    assert [(each["command"], each["paths"]) for each in commands(enabled)] == [
        ("set +o history", []),
        (PRIVATE, ["README.md"]),
        (PRIVATE, []),
        ("true", []),
    ]
