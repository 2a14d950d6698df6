"""What a hook pays for refs that have not changed."""

import time
from contextlib import ExitStack
from functools import partial

from daemons import COMMAND_LINE, Hooks, hooked
from lab import Lab, present, settle
from report import Row, within
from sandbox import Sandbox, check
from tools import Ckpt

MANY = 10_000
FEW, LOOSE, PACKED = "the same with 10 refs", "loose", "packed"


def refs(lab: Lab) -> list[Row]:
    """A begin hook with 10,000 unchanged refs, loose and packed, against one with ten."""
    times = _times(lab) if present(Ckpt) else {}
    return [
        Row(f"Hook call, {MANY:,} {kind} refs, none changed", times.get(kind), FEW, times.get(FEW), within(1.2))
        for kind in (LOOSE, PACKED)
    ]


def _times(lab: Lab) -> dict[str, float]:
    with ExitStack() as stack:
        hooks: dict[str, Hooks] = {}
        for label, count in {FEW: 10, LOOSE: MANY, PACKED: MANY}.items():
            box = lab.generate(stack.enter_context(lab.temporary_tree()), 100)
            _add_refs(box, count - 1)
            if label == PACKED:
                box.run("git", "pack-refs", "--all")
            settle()
            hooks[label] = stack.enter_context(hooked(Ckpt(box)))
        last_ids = {label: each.latest_id() for label, each in hooks.items()}
        times = lab.medians({label: partial(_call, each) for label, each in hooks.items()})

        for label, each in hooks.items():
            calls = [entry for entry in each.entries_after(last_ids[label]) if entry["command"] == COMMAND_LINE]
            check(sum(not call["missed"] for call in calls) > lab.runs, "hook calls were missed")
            _check_refs_are_recorded(each)
        return times


def _add_refs(box: Sandbox, count: int) -> None:
    """Branches, tags and remote-tracking refs. Most are in directories of their authors, as on a busy remote."""
    commit = box.run("git", "rev-parse", "HEAD").stdout.strip()
    places = ("heads", "tags", *(f"remotes/origin/author-{number}" for number in range(48)))
    script = "".join(f"create refs/{places[number % len(places)]}/ref-{number} {commit}\n" for number in range(count))
    box.run("git", "update-ref", "--stdin", stdin=script)


def _call(hooks: Hooks) -> float:
    seconds = hooks.call()
    time.sleep(0.05)  # An end hook does not wait; keep its work out of the next call's time.
    return seconds


def _check_refs_are_recorded(hooks: Hooks) -> None:
    """A hook that never looked at the refs would meet the target too."""

    def delete() -> None:
        hooks.box.run("git", "branch", "-D", "ref-0")

    hooks.call(delete)
    hooks.box.run("git", "ckpt", "undo")
    check(hooks.box.run("git", "branch", "--list", "ref-0").stdout, "undo did not bring a deleted branch back")
