"""The hooks leave a shell as it would be without them, whatever else is loaded."""

import re
import shutil
import subprocess

import pexpect
import pytest
from shells import CTRL_C, CTRL_Z, LOAD, PRIVATE, SHELLS, UP, bash_is_old, commands, typed

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")

STRICT = {
    "bash": "set -ua -o pipefail -o noclobber; shopt -s failglob nocasematch; IFS=:; alias history=false kill=false",
    "zsh": "setopt nounset allexport ksharrays shwordsplit warncreateglobal noclobber; IFS=:; alias print=false",
    "fish": "",
}
LOOP = {"bash": "for i in 1 2\ndo touch $i\ndone", "fish": "for i in 1 2\ntouch $i\nend"}
LOOP["zsh"] = LOOP["bash"]


def squeezed(text):
    return re.sub(r"\s*[;\n]\s*", "; ", text)


@pytest.mark.parametrize("shell", SHELLS)
def test_every_kind_of_line_is_one_entry(shell, terminal, enabled):
    term = terminal(shell, STRICT[shell], LOAD[shell])
    group = "begin; touch grouped; false; end" if shell == "fish" else "(touch grouped; false)"
    odd = """echo 'it''s "ü" $(touch no) `touch no` ] } \\\\ *' > odd"""
    term.run("false", "", "   ", "echo piped | tee piped", group, LOOP[shell], odd, LOAD[shell])
    if shell != "fish":  # where Ctrl-C only edits the line
        term.send("touch abandoned")
        term.expect("abandoned")
        term.wait_until_idle()
        term.send(CTRL_C)
        term.prompt()
    term.run("touch last")

    assert [(squeezed(each["command"]), each["exit"], each["paths"]) for each in commands(enabled)] == [
        ("false", 1, []),
        ("echo piped | tee piped", 0, ["piped"]),
        (group, 1, ["grouped"]),
        (squeezed(LOOP[shell]), 0, ["1", "2"]),
        (odd, 0, ["odd"]),
        (LOAD[shell], 0, []),
        ("touch last", 0, ["last"]),
    ]
    assert "__ckpt" not in term.screen
    assert f"{shell}: " not in term.screen
    term.run("true marker; env > environment")
    assert "marker" not in enabled.read("environment")


@pytest.mark.parametrize("shell", SHELLS)
def test_status_and_last_argument_are_kept(shell, terminal, enabled):
    term = terminal(shell, "HISTCONTROL=ignoreboth" * (shell == "bash"))
    status, pipe = {
        "bash": ("$?", "${PIPESTATUS[*]}"),
        "zsh": ("$?", "$pipestatus"),
        "fish": ("$status", "$pipestatus"),
    }[shell]
    term.run("sh -c 'exit 7'")
    assert term.status == 7
    assert term.value(status) == "7"
    term.run("true | sh -c 'exit 3' | false")
    assert term.value(f'"{pipe}"') == "0 3 1"
    if shell != "fish":
        term.run("true first last")
        assert term.value("$_") == "last"
        term.run("[[ abc =~ b ]]; sleep 0 & job=$!; wait")
        assert term.value("$((job == $! ))${BASH_REMATCH-$MATCH}") == "1b"


@pytest.mark.parametrize("shell", SHELLS)
def test_job_control(shell, terminal, enabled):
    term = terminal(shell)
    interrupted = term.start("exec cat")
    term.send(CTRL_C)
    term.prompt()
    stopped = term.start("exec head -n 1 > answer")
    term.send(CTRL_Z)
    term.prompt()
    term.send("fg\r")
    term.expect(r"fg[\s\S]*head -n 1[^\n]*\n")
    term.send("yes\r")
    term.prompt()
    term.run("sleep 600 &", "kill %1; wait")

    entries = commands(enabled)
    assert [each["command"] for each in entries] == [interrupted, stopped, "fg", "sleep 600 &", "kill %1; wait"]
    assert all(each["ended"] and not each["missed"] for each in entries)
    assert (entries[0]["exit"], entries[2]["paths"], enabled.read("answer")) == (130, ["answer"], "yes\n")


@pytest.mark.parametrize("shell", SHELLS)
def test_a_second_exit_leaves_stopped_jobs_behind(shell, terminal, enabled):
    term = terminal(shell, "HISTCONTROL=ignoreboth" * (shell == "bash"))
    term.start("exec cat")
    term.send(CTRL_Z)
    term.prompt()
    assert "jobs" in term.run("exit")
    term.send("exit\r")
    term.expect(pexpect.EOF)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_tracing_and_error_traps_see_only_the_users_commands(shell, terminal, enabled, home):
    term = terminal(shell, "HISTCONTROL=ignoreboth; trap 'echo failed >> ~/errors' ERR")
    term.run("false", "set -ex", "false && true", "true")
    assert [line.rpartition(" ")[2] for line in re.findall(r"\+.*", term.screen)] == ["false", "true"]
    assert (home / "errors").read_text() == "failed\n"
    assert typed(enabled) == [("false", 1), ("set -ex", 0), ("false && true", 1), ("true", 0)]


def test_bash_paste_is_an_entry_a_line(terminal, enabled):
    term = terminal("bash", "HISTCONTROL=ignoreboth")
    term.paste("touch one; false\ntouch two\necho do''ne")
    term.expect("done\r")
    term.prompt()
    assert [(each["exit"], each["paths"], each["missed"]) for each in commands(enabled)] == [
        (1, ["one"], False),
        (0, ["two"], False),
        (0, [], False),
    ]


@pytest.mark.parametrize(
    ("shell", "settings"),
    [("zsh", "setopt histignorespace histignoredups histreduceblanks"), ("zsh", "HISTSIZE=0"), ("fish", "")],
)
def test_recalled_and_private_lines(shell, settings, terminal, enabled):
    term = terminal(shell, settings)
    term.run("touch a", "touch a", " touch hush")
    assert [command for command, _ in typed(enabled)] == ["touch a", "touch a", PRIVATE]
    if settings != "HISTSIZE=0":
        term.run("true", UP)
        assert typed(enabled)[-2:] == [("true", 0), ("true", 0)]
        assert "hush" not in term.run("history")


ONCE_A_LINE = """
    trap '[[ ${ready-} ]] && { ready=; echo "before $BASH_COMMAND" >> ~/theirs; }' DEBUG
    PROMPT_COMMAND='echo "after $?" >> ~/theirs; ready=1'
"""
THEIRS = {
    "bash debug trap": ("bash", ONCE_A_LINE),
    "bash prompt variables": (
        "bash",
        """PS0='$(echo "before false" >> ~/theirs)'; PROMPT_COMMAND='echo "after $?" >> ~/theirs'""",
    ),
    "zsh functions": ("zsh", 'preexec() { echo "before $1" >> ~/theirs; }; precmd() { echo "after $?" >> ~/theirs; }'),
    "fish events": (
        "fish",
        """
        function a --on-event fish_preexec; echo "before $argv" >> ~/theirs; end
        function b --on-event fish_postexec; echo "after $status" >> ~/theirs; end
        """,
    ),
}


def either_order(terminal, shell, other, order):
    first = "HISTCONTROL=ignoreboth\n" * (shell == "bash")
    return terminal(shell, first + other) if order == "theirs first" else terminal(shell, first, other)


ORDERS = pytest.mark.parametrize("order", ["theirs first", "ours first"])


@ORDERS
@pytest.mark.parametrize("kind", THEIRS)
def test_beside_the_users_own_hooks(kind, order, terminal, enabled, home):
    term = either_order(terminal, *THEIRS[kind], order)
    if term.shell == "bash" and order == "ours first" and bash_is_old():
        # Their assignment has removed our prompt hook. Any line puts it back, unless PS0 has gone too.
        term.run(LOAD["bash"] if "PS0" in THEIRS[kind][1] else "true")
    (home / "theirs").write_text("")
    term.run("false", "false")
    assert (home / "theirs").read_text() == "before false\nafter 1\n" * 2
    assert [each for each in typed(enabled) if each != ("true", 0)] == [("false", 1)] * 2


@pytest.fixture
def bash_preexec(needs):
    """The rc lines that load the copy that atuin carries."""
    script = subprocess.run([needs("atuin"), "init", "bash"], capture_output=True, text=True, check=True).stdout
    return re.search(r"^(__atuin_load_builtin_preexec)\(\) \{$.*?^\}$", script, re.M | re.S).expand(r"\g<0>\n\1\n")


@ORDERS
def test_beside_bash_preexec(order, bash_preexec, terminal, enabled, home):
    term = either_order(terminal, "bash", bash_preexec + THEIRS["zsh functions"][1], order)
    (home / "theirs").write_text("")
    term.run("false", "false", "true")
    assert (home / "theirs").read_text() == "before false\nafter 1\n" * 2 + "before true\nafter 0\n"
    term.run("(touch made)", " true hush")
    assert typed(enabled) == [("false", 1), ("false", 1), ("true", 0), ("(touch made)", 0), (PRIVATE, 0)]


@ORDERS
@pytest.mark.parametrize("shell", SHELLS)
def test_beside_starship_and_direnv(shell, order, terminal, enabled, home, needs):
    needs("starship")
    (home / ".config/starship.toml").write_text(
        "add_newline = false\nformat = '<prompt ${env_var.prompts} $status>'\n"
        "[env_var.prompts]\nformat = '$env_value'\n"
        "[status]\ndisabled = false\nsuccess_symbol = 'x'\nformat = '$status'\npipestatus = true\n"
        "pipestatus_separator = ''\npipestatus_format = '$pipestatus'\n"
    )
    enabled.write("src/.envrc", "export FROM_DIRENV=loaded\n")
    enabled.call(needs("direnv"), "allow", "src")
    others = {
        "bash": "tick() { export prompts=$((prompts + 1)); }; starship_precmd_user_func=tick\n"
        'eval "$(starship init bash)"; eval "$(direnv hook bash)"',
        "zsh": 'precmd() { export prompts=$((prompts + 1)); }; eval "$(starship init zsh)"; eval "$(direnv hook zsh)"',
        "fish": "set -gx prompts 0; starship init fish | source; direnv hook fish | source",
    }
    term = either_order(terminal, shell, others[shell], order)
    term.run("false", "false")
    assert term.status == 1
    term.run("cd src")
    assert term.value("$FROM_DIRENV") == "loaded"
    term.run("touch made")
    assert typed(enabled)[:3] == [("false", 1), ("false", 1), ("cd src", 0)]
    assert commands(enabled)[-1]["paths"] == ["src/made"]
    assert shell + ": " not in term.screen


def test_a_bash_that_inherits_the_prompt_variables_is_not_disturbed(terminal, enabled):
    term = terminal("bash", "export PS0 PROMPT_COMMAND; trap : DEBUG")
    seen = term.run("echo 'echo in''side' | bash --norc -i")
    assert "inside" in seen
    assert "__ckpt" not in seen


@pytest.mark.parametrize("shell", SHELLS)
def test_silent_once_uninstalled(shell, terminal, enabled, home):
    client = enabled.json("init", shell)["client"][0]
    copy = shutil.copy(client, home)
    (home / "hook").write_text(enabled.ckpt("init", shell).stdout.replace(client, str(copy)))
    term = terminal(shell, "source ~/hook", hooked=False)
    term.run("true", f"rm {copy}", "false")
    assert term.status == 1
    assert [command for command, _ in typed(enabled)] == ["true", f"rm {copy}"]
    assert not re.search("(?i)no such|not found|unknown|warning", term.screen)


@pytest.mark.parametrize("shell", SHELLS)
def test_a_script_that_loads_the_hooks_is_left_alone(shell, enabled, needs):
    done = enabled.call(needs(shell), "-c", f"{LOAD[shell]}\necho ran")
    assert (done.stdout, done.stderr, commands(enabled)) == ("ran\n", "", [])


def test_fish_answers_and_private_mode_stay_out_of_the_journal(terminal, enabled):
    term = terminal("fish")
    term.send("read --prompt-str 'as''k: ' answer\r")
    term.expect("ask: ")
    term.run("hush")
    assert term.value("$answer") == "hush"
    term.run("set -g fish_private_mode 1", "touch hush")
    entries = commands(enabled)
    assert len(entries) == 4
    assert (entries[-1]["command"], entries[-1]["paths"]) == (PRIVATE, ["hush"])


def test_fish_key_bindings_can_be_switched(terminal, enabled):
    lines = ["fish_vi_key_bindings", "touch vi", "fish_default_key_bindings", "touch default", "touch again"]
    terminal("fish").run(*lines)
    assert [command for command, _ in typed(enabled)] == lines


def test_fish_lines_run_by_another_key_and_abbreviations(terminal, enabled):
    term = terminal("fish", "bind \\cx execute; abbr --add mk touch made")
    term.send("touch other\x18")
    term.prompt()
    term.run("mk", "echo mk", "touch a\\\nb")
    assert [(each["command"], each["paths"]) for each in commands(enabled)] == [
        ("touch other", ["other"]),
        ("touch made", ["made"]),
        ("echo mk", []),
        ("touch a\\\nb", ["ab"]),
    ]
    if not term.value("$version").startswith("3.3."):
        term.run("abbr --add --position anywhere NUL /dev/null", "cat NUL")
        assert typed(enabled)[-1] == ("cat /dev/null", 0)
