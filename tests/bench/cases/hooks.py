"""One hook call on the Linux tree, and what the daemon costs between calls."""

import os
import re
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import trees
from cases.linux import checked_save, edit_and_save
from daemons import COMMAND_LINE, Hooks, hooked, with_watchman
from lab import Lab, Trial, present
from report import Row, Target, faster, under_megabytes, versus
from sandbox import check, installed
from tools import Ckpt, JjAlone

PEER = "jj with watchman, not colocated"
IDLE_SECONDS = 10


def hook_unchanged(lab: Lab) -> list[Row]:
    """An agent's hook before a call, as installed, with nothing changed."""
    return versus("Agent's hook, Linux, nothing changed", _calls(lab, edits=False), {PEER: faster(25)})


def hook_10(lab: Lab) -> list[Row]:
    """The same with ten files changed, until their content is safe."""
    return versus("Agent's hook, Linux, 10 files changed", _calls(lab, edits=True), {PEER: faster(15)})


def daemon(lab: Lab) -> list[Row]:
    """The daemon's memory after some work, and its CPU time when idle."""
    resident = idle = None
    if present(Ckpt):
        ckpt = lab.linux(Ckpt)
        with hooked(ckpt) as hooks:
            for _ in range(lab.runs):
                _call(hooks, ckpt.ten)
            process = Path(f"/proc/{hooks.daemon_pid()}")
            time.sleep(IDLE_SECONDS)  # Work that was put off until the daemon is idle is not idling.
            start = _cpu_ticks(process)
            time.sleep(IDLE_SECONDS)
            idle = (_cpu_ticks(process) - start) / os.sysconf("SC_CLK_TCK")
            resident = int(re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0]) * 1024
    return [
        Row("Daemon's resident memory, Linux", resident, target=under_megabytes(100), unit="bytes"),
        Row(f"Daemon's CPU time in {IDLE_SECONDS} idle seconds", idle, target=Target("none")),
    ]


def _calls(lab: Lab, edits: bool) -> dict[str, float]:
    trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        if present(JjAlone) and installed("watchman"):
            jj = stack.enter_context(with_watchman(lab.linux(JjAlone)))
            trials[PEER] = partial(edit_and_save if edits else checked_save, jj)
        if not present(Ckpt):
            return lab.medians(trials)
        ckpt = lab.linux(Ckpt)
        edited = ckpt.ten if edits else []
        hooks = stack.enter_context(hooked(ckpt))
        last_id = hooks.latest_id()
        times = lab.medians({Ckpt.label: partial(_call, hooks, edited), **trials})

        # Checked only now: reading the journal between calls would do some of the daemon's work for it.
        entries = hooks.entries_after(last_id)
        commands = sum(entry["command"] == COMMAND_LINE for entry in entries)
        check(commands >= lab.runs, "the journal lacks some of the hook calls")
        if edits:
            names = {str(path.relative_to(ckpt.root)) for path in edited}
            seen = sum(entry["source"] == "outside" and names <= set(entry["paths"]) for entry in entries)
            check(seen >= lab.runs, "a begin hook did not see the edits made before it")
        return times


def _call(hooks: Hooks, edited: list[Path]) -> float:
    trees.edit(edited)
    seconds = hooks.agent_call()
    time.sleep(0.05)  # The hook after a call is answered before it is done; keep its work out of the peer's time.
    return seconds


def _cpu_ticks(process: Path) -> int:
    """User and system time, of the process and of the children that it waited for."""
    fields = (process / "stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15]))
