"""The conditions that built-in rules have beyond their patterns."""

import os

from git_ckpt.effects.command import UNKNOWN, Command
from git_ckpt.effects.patterns import Arguments
from git_ckpt.effects.places import Places
from git_ckpt.effects.rulebook import Table, built_in
from git_ckpt.effects.usage import selected


def applies(rule: Table, command: Command, arguments: Arguments, places: Places) -> bool:
    if rule.get("unless_virtualenv") and _is_in_virtualenv(command, places):
        return False
    if rule.get("is_guess") and not _is_strange(command, arguments):
        return False
    if "outside" in rule:
        paths = map(command.path, selected([rule["outside"]], arguments))
        if not any(places.is_outside(path, follow_last=True) for path in paths):
            return False
    if "query" in rule:
        from git_ckpt.effects.queries import may_write

        return may_write(rule["query"], command, arguments)
    return True


def _is_strange(command: Command, arguments: Arguments) -> bool:
    """Whether nothing is known of a program, and its operands are no files: only then may its words be a hint."""
    paths = (command.path(operand.text) for operand in arguments.operands[:2])
    return not (
        built_in().knows(command.program) or any(UNKNOWN not in path and os.path.lexists(path) for path in paths)
    )


def _is_in_virtualenv(command: Command, places: Places) -> bool:
    """Whether the program is the workspace's own. With PATH unknown, a `.venv` there is taken to be in use."""
    name, search_path = command.words[0], command.search_path
    if "/" in name:
        return not places.is_outside(command.path(name), follow_last=False)
    if search_path is None:
        return any(os.path.exists(f"{places.root}/{each}/pyvenv.cfg") for each in (".venv", "venv"))
    for directory in map(command.path, search_path.split(":")):
        if os.path.isfile(f"{directory}/{name}") or ":" not in search_path:
            return not places.is_outside(directory, follow_last=True)
    return False
