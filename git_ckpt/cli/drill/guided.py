"""`drill --interactive`: a person puts another tool's undo through the drill, and hears what it missed."""

import os
import sys
import tempfile

from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.drill.scratch import COMMANDS, Scratch, Snapshot, differing
from git_ckpt.cli.words import count
from git_ckpt.errors import CkptError

_TASK = "Change hello to goodbye in src/app.py with your edit tool. Then run: " + "; ".join(map(" ".join, COMMANDS))
_CHANGES = {
    "src/app.py": "an edit by the tool itself",
    "src/client_gen.py": "a generator's output",
    "src/legacy.py": "a deletion through the shell",
    "node_modules/pad/index.js": "a package install",
    ".env": "your edit of an ignored file",
}
_STYLES = {"restored": "green", "missed": "red", "not tried": "dim"}


def _ask(*lines: str) -> None:
    os.write(2, os.fsencode("\n".join(["", *lines, "Press Enter when that is done. "])))
    if not sys.stdin.buffer.readline():
        raise CkptError("the drill was abandoned: there is no more input")


def _without(snapshot: Snapshot, paths: set[str]) -> Snapshot:
    return {path: each for path, each in snapshot.items() if path not in paths}


def run(console: Console) -> int:
    with tempfile.TemporaryDirectory(prefix="git-ckpt-drill-") as directory:
        scratch = Scratch(directory)
        start = scratch.snapshot()
        scratch.ckpt("save", "before")
        _ask(
            "1. In another terminal or your editor, open the tool to be tested in this scratch repository:",
            f"     {escape(str(scratch.root))}",
            "   If it takes no checkpoint by itself at each prompt, take one now.",
        )
        saved = scratch.snapshot()  # with whatever files the tool makes for itself
        _ask("2. Give it this task, or do the same by hand:", f"     {_TASK}")
        scratch.edit_secret()
        damaged = scratch.snapshot()
        _ask(
            "3. The drill has now edited .env, as you might have in an editor.",
            "   Use the tool's undo, rewind or restore to go back to before the task.",
        )
        found = scratch.snapshot()
        scratch.ckpt("restore", "before")
        ours = differing(start, scratch.snapshot())

    def outcome(path: str) -> str:
        if found.get(path) != saved.get(path):
            return "missed"
        return "not tried" if damaged.get(path) == saved.get(path) else "restored"

    changes = [{"path": path, "change": change, "outcome": outcome(path)} for path, change in _CHANGES.items()]
    missed = [path for path in _CHANGES if outcome(path) == "missed"]
    explained = {*missed, *map(os.path.dirname, missed)}
    others = differing(_without(saved, explained), _without(found, explained))
    tried = sum(outcome(path) != "not tried" for path in _CHANGES)
    if console.wants_json:
        console.json({"passed": not missed, "changes": changes, "other_differences": others, "ckpt_differences": ours})
    elif console.is_quiet:
        console.write("".join(f"missed  {path}\n" for path in missed))
    console.say("")
    for path, change in _CHANGES.items():
        console.say(f"  {console.paint(outcome(path).ljust(10), _STYLES[outcome(path)])} {change:<30} {path}")
    console.say(*(f"  {'also':<10} {escape(each)}" for each in others[:10]), "")
    if missed:
        console.say(f"That tool missed {len(missed)} of {count(tried, 'change')}.")
        if len(missed) < tried:
            console.say("It left a mix of then and now: a workspace that never existed.")
    else:
        console.say(f"That tool restored all that was tried: {tried} of the {len(_CHANGES)} changes.")
    result = f"left differences: {escape(', '.join(ours))}" if ours else "brought back every path, byte for byte"
    console.say(f"From there, 'git ckpt restore' {result}.")
    return PARTIAL if missed else DONE
