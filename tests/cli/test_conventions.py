"""It behaves as a git command does: colour, the pager, -q, -z, -C, closed pipes, errors and hints."""

import json
import os
import re
import subprocess
from pathlib import Path

import pexpect
import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt.cli.commands import COMMANDS
from git_ckpt.cli.main import parser_for

pytestmark = pytest.mark.in_processes


@pytest.fixture
def changed(project):
    project.ckpt("save", "start")
    project.run("echo more >> README.md; echo new > src/new.py")
    return project


def on_a_terminal(project, line, **environment):
    variables = {**os.environ, "TERM": "xterm", "PAGER": "cat", **environment}
    return pexpect.run(f"git {line}", cwd=project.root, env=variables, encoding="utf-8").replace("\r", "")


def test_colour(changed):
    def is_coloured(line, **environment):
        output = on_a_terminal(changed, line, **environment)
        assert "README.md" in output
        return "\x1b[" in output

    assert [is_coloured(f"ckpt {command}") for command in ("log", "diff", "undo -n")] == [True] * 3
    assert not is_coloured("ckpt log", NO_COLOR="1")
    assert not is_coloured("ckpt log", TERM="dumb")
    assert not is_coloured("-c color.ui=never ckpt diff")
    assert not is_coloured("-c color.ui=always ckpt diff --json")
    assert is_coloured("-c pager.ckpt='cat -' ckpt log")  # git starts that pager itself
    assert not is_coloured("-c pager.ckpt='cat -' -c color.pager=no ckpt log")
    assert "\x1b[" not in changed.ckpt("diff").stdout
    assert "\x1b[" in changed.git("-c", "color.ui=always", "ckpt", "diff")


def test_the_pager_is_chosen_as_git_chooses_it(changed):
    def pager(line, **environment):
        output = on_a_terminal(changed, line, PAGER="sed s/^/variable:/", NO_COLOR="1", **environment)
        return output.partition(":")[0] if output.split(":")[0].isalpha() else None

    core = "-c core.pager='sed s/^/core:/'"
    assert [pager(f"ckpt {command}") for command in ("log", "diff", "show", "undo -n")] == [*["variable"] * 3, None]
    assert pager(f"{core} ckpt log") == "core"
    assert pager(f"{core} ckpt log", GIT_PAGER="sed s/^/git:/") == "git"
    assert pager("--no-pager ckpt log") is None
    assert pager("-c pager.ckpt=off ckpt log") is None


def test_quiet_prints_only_what_is_wrong(changed):
    for words in (["save", "two"], ["undo"], ["redo"], ["restore", "start"], ["drop", "two"], ["gc"], ["fsck"]):
        done = changed.ckpt(*words, "-q")
        assert (done.stdout, done.stderr) == ("", "")
    changed.run("git push nowhere", status=None)
    done = changed.ckpt("restore", "start", "-q", status=3)
    assert (done.stdout, "git push nowhere" in done.stderr) == ("", True)


def test_z_ends_raw_names_with_nul_and_dash_c_moves_pathspecs(changed):
    changed.write("src/two\nlines", "")
    assert changed.ckpt("diff", "--name-only", "-z").stdout == "README.md\0src/new.py\0src/two\nlines\0"
    assert changed.ckpt("diff", "--name-only").stdout == "README.md\nsrc/new.py\nsrc/two\\nlines\n"
    assert changed.ckpt("list", "-z").stdout == "start\0"
    assert changed.git("-C", "project/src", "ckpt", "diff", "--name-status", "--", "*.py", cwd="..") == "A\tsrc/new.py"


@pytest.mark.parametrize("words", ["-h", "log -h", "log --json", "diff", "show start:README.md", "list", "init bash"])
def test_a_closed_pipe_ends_it_quietly(changed, words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["git-ckpt", *words.split()], cwd=changed.root, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_mistakes_go_to_stderr_with_a_suggestion(changed):
    for line, status, hint in (
        ("rstore", 2, "did you mean 'restore'?"),
        ("restore strat", 1, "did you mean 'start'?"),
        ("restore start --dryrun", 2, "did you mean '--dry-run'?"),
        ("restore start README.md", 2, "a path goes after '--'"),
        ("undo README.md", 1, "a path goes after '--', as in 'git ckpt undo -- README.md'"),
        ("diff README.md", 1, "a path goes after '--', as in 'git ckpt diff latest -- PATH'"),
    ):
        done = changed.ckpt(*line.split(), status=status)
        error, *hints = done.stderr.splitlines()
        assert (done.stdout, error[:7], hints[0]) == ("", "error: ", f"hint: {hint}")
        assert all(each.startswith("hint: ") and len(each) <= 100 for each in hints)


def test_hints_can_be_switched_off(changed):
    assert changed.ckpt("undo").stderr.startswith("hint: ")
    assert changed.call("git", "-c", "advice.ckpt=no", "ckpt", "redo").stderr == ""
    assert changed.call("git", "ckpt", "undo", env={"GIT_ADVICE": "0"}).stderr == ""


def test_each_commands_help_fits_a_small_terminal():
    for command in COMMANDS:
        lines = parser_for(command).format_help().splitlines()
        assert (len(lines) <= 24, max(map(len, lines)) <= 80) == (True, True), command


def test_the_json_has_every_key_that_the_interface_promises(changed, tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/interface.md").read_text()
    shapes = dict(re.findall(r"^\| (\*\w+\*) \| ([^.;|]*)", page, re.MULTILINE))
    rows = re.findall(r"^\| (`.*`) \| ([^;|]*)", page, re.MULTILINE)
    promises = {command: text for names, text in rows if "--" not in names for command in re.findall(r"\w+", names)}
    assert promises.keys() == COMMANDS.keys() - {"browse", "difftool", "hook", "mcp"}
    changed.git("init", "--quiet", "--bare", tmp_path / "remote")
    changed.git("remote", "add", "origin", tmp_path / "remote")
    changed.write(".ckpt.toml", '[gate]\nagents = "off"\n')
    lines = (
        "save two; status; list; log; run -- git push nowhere; effects; compensate 5 --done; diff; scope;"
        "restore start -n;"
        "trust; task save t --goal g; promote two; fork two; push origin; fetch; drop two; init bash; enable;"
        "install claude; daemon status; gc; fsck; purge -n README.md; completion bash"
    )
    for command, *words in map(str.split, lines.split(";")):
        text = re.sub(r"\*\w+\*", lambda shape: shapes[shape[0]], promises[command])
        document = json.loads(
            changed.ckpt(
                *([command, *words, "--json"] if command == "task" else [command, "--json", *words]), status=None
            ).stdout
        )
        keys = (document[0] if isinstance(document, list) else document).keys()
        assert set(re.findall(r"`(\w+)`", text)) - keys == set(), command
