"""The hooks work in shells as people have them: in VS Code, under a zsh framework, in tmux, and in old versions."""

import re
import shlex
from pathlib import Path

import pytest
from shells import LOAD, SHELLS, commands, typed
from support import IS_LONG_RUN

pytest_plugins = "shells"

ORDERS = pytest.mark.parametrize("order", ["theirs first", "ours first"])
VSCODE_SCRIPTS = {"bash": "shellIntegration-bash.sh", "zsh": "shellIntegration-rc.zsh", "fish": "shellIntegration.fish"}


@ORDERS
@pytest.mark.parametrize(
    ("shell", "settings"),
    [
        ("bash", "HISTCONTROL=ignoreboth"),
        *[("bash", ""), ("bash", "HISTIGNORE='&'; PROMPT_COMMAND='history -a'")] * IS_LONG_RUN,
        ("zsh", ""),
        ("fish", ""),
    ],
)
@pytest.mark.usefixtures("each_version")
def test_vs_code_is_told_the_same_as_without_hooks(shell, settings, order, terminal, enabled, needs, monkeypatch):
    """VS Code's own start-up reads the rc file and then sets its hooks, which is "ours first"."""
    prefix = Path(needs("code-server")).parent.parent
    scripts = prefix / "share/code-server/lib/vscode/out/vs/workbench/contrib/terminal/common/scripts"
    theirs = f"source {scripts / VSCODE_SCRIPTS[shell]}"
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    subshell = "begin; false; end" if shell == "fish" else "(false)"
    reload = f"{LOAD[shell]}; true"
    lines = ["true", "false", "false", "", subshell, reload, "true 'a\nb'", "touch made"]
    told = []
    for hooked in (False, True):
        before, after = (f"{settings}\n{theirs}", "") if order == "theirs first" else (settings, theirs)
        term = terminal(shell, before, after, hooked=hooked)
        term.run(*(line if hooked or line != reload else line.replace("git", "true") for line in lines))
        told.append(re.findall(r"\x1b\]633;([CDE].*?)\x07", term.raw.getvalue().replace("true ckpt", "git ckpt"), re.S))
        (enabled / "made").unlink()
    assert told[1] == told[0]
    assert told[1].count("E;false;" if shell != "fish" else "E;false") == 2
    assert typed(enabled) == [(line, int("false" in line)) for line in lines if line]


def test_bash_in_vs_code_outlives_an_assignment_to_prompt_command(terminal, enabled, monkeypatch):
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    terminal("bash", after="PROMPT_COMMAND=:").run("false")
    assert typed(enabled) == [("false", 1)]


PLUGINS = {
    "zsh-theme-powerlevel9k": "/usr/share/powerlevel9k/powerlevel9k.zsh-theme",
    "zsh-autosuggestions": "/usr/share/zsh-autosuggestions/zsh-autosuggestions.zsh",
    "zsh-syntax-highlighting": "/usr/share/zsh-syntax-highlighting/zsh-syntax-highlighting.zsh",
}
# What frameworks do besides: options and global aliases, a wrapped Enter, and a prompt that is redrawn from a child.
FRAMEWORK = r"""
    setopt share_history hist_ignore_dups hist_ignore_space extended_glob auto_cd; HISTFILE=~/history SAVEHIST=100
    alias -g ...=../.. L='| less' T='| tail'
    POWERLEVEL9K_LEFT_PROMPT_ELEMENTS=(dir) POWERLEVEL9K_DISABLE_RPROMPT=true POWERLEVEL9K_IGNORE_TERM_COLORS=true
    enter() { zle .accept-line }; zle -N accept-line enter
    redraw() { zle -F $1; exec {1}<&-; zle reset-prompt }
    start_async() { local fd; exec {fd}< <(echo); zle -F $fd redraw }
    count() { PS1="<prompt $((++prompts)) %?>" }
    autoload -Uz add-zsh-hook; add-zsh-hook precmd start_async
"""


@ORDERS
def test_zsh_with_plugins_is_reloaded_and_restarted(order, terminal, enabled):
    for package, script in PLUGINS.items():
        if not Path(script).exists():
            pytest.skip(f"needs {package}")
    theirs = FRAMEWORK + "".join(f"source {script}\n" for script in PLUGINS.values()) + "add-zsh-hook precmd count"
    term = terminal("zsh", *([theirs] if order == "theirs first" else ["", theirs]))
    # The rc file starts the count of prompts afresh.
    lines = ["false", "false", "source $ZDOTDIR/.zshrc", "source $ZDOTDIR/.zshrc", "exec zsh --no-globalrcs"]
    for line in lines:
        term.send(f"{line}\r")
        term.expect(r"\x1b\[\?2004l")  # the line editor has let go
        term.prompts = 0
        term.prompt()
    enabled.write("edited", "outside\n")
    term.run("rm README.md")
    assert [(each["command"], each["exit"], each["paths"], each["missed"]) for each in commands(enabled)] == [
        *((line, status, [], False) for line, status in zip(lines, (1, 1, 0, 0, None), strict=True)),
        ("rm README.md", 0, ["README.md"], False),
    ]


def test_zsh_outlives_a_theme_that_replaces_its_hooks(terminal, enabled, home):
    theme = "mine() { echo $? >> ~/theirs }; precmd_functions=(mine) preexec_functions=()"
    lines = ["false", "broken() { : ${unset?} }; precmd_functions+=(broken)", "touch made"]
    terminal("zsh", after=theme).run(*lines)
    assert typed(enabled) == list(zip(lines, (1, 0, 0), strict=True))
    assert (home / "theirs").read_text().split() == ["0", "1", "0", "0"]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.usefixtures("each_version")
def test_without_a_relay_as_on_macos(shell, terminal, enabled):
    none = {"bash": "__ckpt_state[relay]=none HISTIGNORE='&'", "zsh": "__ckpt_relay[pid]=none"}
    term = terminal(shell, after=none.get(shell, "set -g __ckpt_relay none"))
    term.run("false", "false", "true 'a\nb'")
    assert typed(enabled) == [("false", 1), ("false", 1), ("true 'a\nb'", 0)]
    assert "/proc" not in term.screen


def test_a_bash_that_is_too_old_gets_a_warning_and_no_hook(terminal, enabled, home):
    """No registry has bash 3.2. So this changes the version that the script sees, and looks for later syntax."""
    script = enabled.ckpt("init", "bash").stdout
    assert not re.search(r";;?&|\|&|&>>|\{\w+\}[<>]|\bcoproc\b|(?:\[\[|&&|\|\||!) -[vR] ", script)
    (home / "hook").write_text(script.replace("BASH_VERSINFO", "pretended"))
    term = terminal("bash", 'pretended=(3 2); eval "$(cat ~/hook)"', hooked=False)
    assert "needs bash 4.4 or later" in term.screen
    assert (term.value('"${PS0-}${PROMPT_COMMAND-}$(trap)"'), commands(enabled)) == ("", [])


if IS_LONG_RUN:

    def test_a_fish_that_is_too_old_gets_a_warning_and_no_hook(enabled, needs):
        done = enabled.call(
            needs("fish-2.7"), "-i", "-c", f"{LOAD['fish']}; functions --all | string match '*ckpt*'; true"
        )
        assert done.stdout == ""
        assert re.fullmatch(r"(<W>.*\n)*warning: git ckpt needs fish 3.3 or later, and this is 2.7.*\n", done.stderr)


class Tmux:
    """A server of this test's own. Its panes run a hooked bash."""

    def __init__(self, project, socket):
        self.project = project
        self.words = ["tmux", "-S", str(socket), "-f", str(socket.with_suffix(".conf"))]

    def __call__(self, *words):
        return self.project.call(*self.words, *words).stdout.strip()

    def run(self, pane, line):
        """Types a line. The next prompt signals a channel that is named after the pane."""
        self("send-keys", "-t", pane, line, "Enter", ";", "wait-for", pane)


@pytest.fixture
def tmux(needs, enabled, home, tmp_path_factory):
    needs("tmux")
    socket = tmp_path_factory.mktemp("t") / "s"  # a socket's path must be short
    socket.with_suffix(".conf").write_text("set -g default-command bash\nset -g status off\n")
    (home / ".bashrc").write_text(f"{LOAD['bash']}\nPS1='$(tmux wait-for -S $TMUX_PANE)in-pane '\n")
    server = Tmux(enabled, socket)
    yield server
    enabled.call(*server.words, "kill-server", status=None)


def test_each_tmux_pane_is_a_terminal_of_its_own(tmux, terminal, enabled):
    outer = terminal("bash", "export PS0 PS2 PROMPT_COMMAND HISTCONTROL=ignoreboth; trap : DEBUG")
    outer.send(f"{shlex.join(tmux.words)}\r")
    outer.expect("in-pane")
    tmux("wait-for", "%0", ";", "split-window", ";", "wait-for", "%1")
    tmux.run("%0", "rm README.md")
    tmux.run("%1", "touch second")
    commands(enabled)  # the end hook does not wait, but this does
    enabled.write("edited", "outside\n")
    tmux("detach-client")
    outer.prompt()

    tmux.run("%0", "git ckpt undo")  # another terminal's change came after its own, so there are two readings
    assert [(enabled / name).exists() for name in ("README.md", "second")] == [False, True]
    outer.send(f"{shlex.join(tmux.words)} attach\r")
    outer.expect("in-pane")
    tmux.run("%1", "git ckpt undo")
    tmux.run("%0", "git ckpt undo")
    assert [(enabled / name).exists() for name in ("README.md", "second", "edited")] == [True, False, True]

    tmux("send-keys", "-t", "%1", "touch third; tmux wait-for -S begun; cat", "Enter", ";", "wait-for", "begun")
    tmux("kill-pane", "-t", "%1")
    tmux("send-keys", "-t", "%0", "exit", "Enter")
    outer.prompt()
    entries = commands(enabled)
    assert all(each["ended"] and not each["missed"] for each in entries), entries
    assert [(each["command"].split(";")[0], each["paths"]) for each in entries if each["paths"]] == [
        ("rm README.md", ["README.md"]),
        ("touch second", ["second"]),
        ("touch third", ["third"]),
    ]
