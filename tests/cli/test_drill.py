import os
import re
import subprocess

import pexpect
import pytest

pytestmark = pytest.mark.in_processes


def test_the_drill_passes_outside_any_repository(empty):
    result = empty.json("drill", cwd="..")
    assert [check["problems"] for check in result["checks"]] == [[]] * 4
    assert result["passed"]


def guided(*steps):
    """Runs `drill --interactive`, with a shell script as what the person does at each step."""
    drill = pexpect.spawn("git-ckpt drill --interactive", encoding="utf-8", timeout=60)
    drill.expect(r"(/\S+/project)\r")
    root = drill.match[1]
    for script in steps:
        drill.expect("Press Enter")
        subprocess.run(["sh", "-ec", script], cwd=root, check=True)
        drill.sendline()
    output = drill.read()
    assert not os.path.exists(root)
    return drill.wait(), re.findall(r"^  (restored|missed|not tried) .* (\S+)\r", output, re.MULTILINE), output


def test_it_tells_a_person_what_git_stash_missed():
    task = "echo edited > src/app.py; sh generate.sh; rm src/legacy.py; sh install.sh"
    status, outcomes, output = guided("", task, "git stash --quiet")
    assert status == 3
    assert outcomes == [
        ("restored", "src/app.py"),
        ("missed", "src/client_gen.py"),
        ("restored", "src/legacy.py"),
        ("missed", "node_modules/pad/index.js"),
        ("missed", ".env"),
    ]
    assert "missed 3 of 5" in output
    assert "brought back every path" in output


def test_a_tool_gets_no_credit_or_blame_for_what_was_not_tried():
    status, outcomes, output = guided(
        "cp .env ../env", "rm src/legacy.py", "git checkout -q .; cp ../env .; mv env .env; touch x"
    )
    assert (status, [outcome for outcome, _ in outcomes]) == (
        0,
        ["not tried", "not tried", "restored", "not tried", "restored"],
    )
    assert "x is left behind" in output


def test_it_gives_up_when_the_input_ends(empty):
    assert "abandoned" in empty.ckpt("drill", "--interactive", status=1).stderr
