"""A pasted script runs whole and is journaled whole, unless the gate stops it. Then it answers nothing."""

import threading

import pytest
from shells import SHELLS, commands
from support import IS_LONG_RUN

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")

STEPS = 200 if IS_LONG_RUN else 8
PADDING = "x" * (20 if IS_LONG_RUN else 250)  # either way, the script is more than a terminal's buffer holds


def send_meanwhile(term, text):
    """A long write blocks until the shell reads, and the shell may be waiting for us to read."""
    sender = threading.Thread(target=term.send, args=[text], daemon=True)
    sender.start()
    return sender


@pytest.mark.parametrize("is_bracketed", [True, False], ids=["bracketed", "plain"])
@pytest.mark.parametrize("shell", SHELLS)
def test_a_long_script(shell, is_bracketed, terminal, enabled):
    block = "echo 'a\n\n  b' >> ../ran" if shell == "fish" else "cat >> ../ran <<END\na\n\n  \\\nb\nEND"
    steps = [f"echo {number // 2} {PADDING} >> ../ran" for number in range(STEPS)]  # each comes twice
    script = "\n".join(["# a comment", *steps, "", block, *steps, "touch made", "echo do''ne"])
    term = terminal(
        shell, "HISTCONTROL=ignoreboth" * (shell == "bash") + "setopt interactivecomments" * (shell == "zsh")
    )
    sender = send_meanwhile(
        term, f"\x1b[200~{script}\x1b[201~\r" if is_bracketed else f"{script}\n".replace("\n", "\r")
    )
    term.child.timeout += STEPS
    term.expect("done\r")
    term.prompt()
    sender.join()

    numbers = "".join(f"{number // 2} {PADDING}\n" for number in range(STEPS))
    assert enabled.read("../ran") == f"{numbers}a\n\n  b\n{numbers}"
    entries = [each for each in reversed(enabled.json("log", "-n", "1000")) if each["kind"] == "command"]
    journaled = "\n".join(each["command"] for each in entries).splitlines()
    assert [line for line in journaled if line in steps] == steps * 2
    assert block.splitlines()[0] in journaled
    assert all(each["exit"] == 0 and not each["missed"] for each in entries)
    assert [path for each in entries for path in each["paths"]] == ["made"]


@pytest.mark.parametrize("shell", SHELLS)
def test_the_rest_of_a_plain_paste_does_not_answer_the_gate(shell, terminal, enabled):
    enabled.configure('[hooks]\ndeadline = 30\n[gate]\nshell = "ask"\n')
    term = terminal(shell)
    sender = send_meanwhile(term, "touch a; git push\r" + "y\r" * 5000 + "touch after\r")
    term.expect("dropped 5001 more")
    term.expect(r"Run it\? ")
    sender.join()
    term.run("n", "true")
    assert [each["exit"] for each in commands(enabled)] == [None, 0]
    assert [(enabled / name).exists() for name in ("a", "after")] == [False, False]
