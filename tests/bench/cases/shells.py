"""What both hooks add to a typed `true`, in real shells on a pty."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pexpect

from daemons import hooked
from lab import Lab, Trial, present
from report import Row, Target, within
from sandbox import Failed, Sandbox, check, installed
from tools import Ckpt

HOOKS = {
    "bash": 'eval "$(git ckpt init bash)"',
    "zsh": 'eval "$(git ckpt init zsh)"',
    "fish": "git ckpt init fish | source",
}
# Prompts are numbered, so that a redrawn one is never taken for the next.
PROMPTS = {
    "bash": r"PS1='<ready \#>'",
    "zsh": "HISTSIZE=10000; PS1='<ready %!>'",
    "fish": """
        set -g typed 1
        function count_typed --on-event fish_preexec; set typed (math $typed + 1); end
        function fish_prompt; echo -n "<ready $typed>"; end
    """,
}
PEER = "git rev-parse HEAD"
SAME = Target("the same, to 1 ms", factor=1, allowance=0.001)
COMMANDS_PER_RUN = 5


class Added(NamedTuple):
    """Seconds beyond those of a `true` in a shell without hooks."""

    by_hooks: float | None = None
    by_peer: float | None = None


def typed_true(lab: Lab) -> list[Row]:
    """The time from Enter to the next prompt, with the hooks less without, beside what typing the peer adds."""
    small: dict[str, Added] = {}
    linux: dict[str, Added] = {}
    if present(Ckpt):
        with lab.temporary_tree() as box:
            small = _added(lab, Ckpt(lab.generate(box, 1000)))
        linux = _added(lab, lab.linux(Ckpt))
    rows = []
    for shell in HOOKS:
        work = f"Added to a typed `true`, {shell}"
        problem = "" if installed(shell) else f"skipped: {shell} is missing"
        few, many = small.get(shell, Added()), linux.get(shell, Added())
        rows += [
            Row(f"{work}, 1,000 files", few.by_hooks, PEER, few.by_peer, within(1), problem=problem),
            Row(f"{work}, Linux", many.by_hooks, PEER, many.by_peer, within(1), problem=problem),
            Row(f"{work}, Linux", many.by_hooks, "itself, 1,000 files", few.by_hooks, SAME, problem=problem),
        ]
    return rows


def _added(lab: Lab, ckpt: Ckpt) -> dict[str, Added]:
    added = {}
    commands = lab.runs * COMMANDS_PER_RUN
    with hooked(ckpt) as hooks:
        for shell in filter(installed, HOOKS):
            last_id = hooks.latest_id()
            with (
                typist(hooks.box, shell, "") as bare,
                typist(hooks.box, shell, "", PEER) as peer,
                typist(hooks.box, shell, HOOKS[shell]) as with_hooks,
            ):
                times = lab.medians({"bare": bare, PEER: peer, "hooked": with_hooks}, commands)
            journaled = sum(entry["command"] == "true" for entry in hooks.entries_after(last_id))
            check(journaled >= commands, f"{journaled} of {commands} commands typed in {shell} were journaled")
            added[shell] = Added(times["hooked"] - times["bare"], times[PEER] - times["bare"])
    return added


@contextmanager
def typist(box: Sandbox, shell: str, hook: str, line: str = "true") -> Iterator[Trial]:
    """Start an interactive shell, and yield a trial that types a line into it."""
    home = Path(box.env["HOME"])
    rc_file = home / ".zshrc" if shell == "zsh" else home / f"rc.{shell}"
    rc_file.write_text(f"{PROMPTS[shell]}\n{hook}\n")
    # Without this directory, fish parses every man page in the background.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True, exist_ok=True)
    options = {
        "bash": ["--rcfile", str(rc_file)],
        "zsh": ["--no-globalrcs"],
        "fish": ["--init-command", f"source '{rc_file}'"],
    }
    child = pexpect.spawn(shell, [*options[shell], "-i"], cwd=box.cwd, env={**box.env, "TERM": "dumb"})
    child.delaybeforesend = child.delayafterread = None
    numbers = count(1)

    def await_prompt() -> None:
        if child.expect_exact([f"<ready {next(numbers)}>", pexpect.EOF, pexpect.TIMEOUT]):
            raise Failed(f"{shell} showed no prompt after {child.before!r}")

    def trial() -> float:
        child.send(line)
        time.sleep(0.05)  # As a person would: the line is drawn and the last end hook is done.
        start = time.perf_counter()
        child.send("\r")
        await_prompt()
        return time.perf_counter() - start

    try:
        await_prompt()
        yield trial
    finally:
        child.close(force=True)
