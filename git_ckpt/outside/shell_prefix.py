"""Has Claude Code's shell commands observed, by CLAUDE_CODE_SHELL_PREFIX.

The agent starts the observer itself, after the call's begin hook. So that hook leaves the options in a file, and the
log that appears is matched with the call by its command.
"""

import os
import re
from collections.abc import Collection

from git_ckpt.journal.entries import ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.outside import observer, observer_log, privileges
from git_ckpt.outside.observer import Plan
from git_ckpt.outside.observer_log import BlindSpot, Reason
from git_ckpt.platform import files
from git_ckpt.store.hashes import hash_of

_OPTIONS_FILE, _OPTIONS_HEADER = "observer-options", "git-ckpt-observer-options 1"
EXEMPTIONS = "exempt"  # a directory beside the logs: a symlink to the name of each setuid program that is about to run
_AWAITED = "awaited_logs"  # a fact: each call whose log has yet to be found, with the hash of its command


def write_options(own_dir: str, plan: Plan) -> None:
    """From then on, each tool call's line in this workspace leaves a log."""
    words = [_OPTIONS_HEADER, "--logs", observer.logs_in(own_dir), *plan.options()]
    content = b"".join(os.fsencode(word) + b"\0" for word in words)
    path = os.path.join(own_dir, _OPTIONS_FILE)
    if files.read_if_present(path) != content:
        files.replace(path, content, durable=False)


def await_log(journal: Journal, own_dir: str, call: ToolEntry, command: str, privileged: str | None) -> None:
    """Notes a call that is about to run. If its line names a `privileged` program, it runs unobserved."""
    exemptions = os.path.join(observer.logs_in(own_dir), EXEMPTIONS)
    os.makedirs(exemptions, 0o700, exist_ok=True)
    running = {str(entry.id) for entry in journal.running()} - {str(call.id)}
    for name in set(files.names_in(exemptions)) - running:
        os.unlink(os.path.join(exemptions, name))
    if privileged:
        os.symlink(privileged, os.path.join(exemptions, str(call.id)))
    journal.facts.set(_AWAITED, [*(journal.facts.get(_AWAITED) or ()), (call.id, _hash(command))])


def is_log_awaited(journal: Journal) -> bool:
    return bool(journal.facts.get(_AWAITED))


def claim_logs(journal: Journal, directory: str, known: Collection[str]) -> dict[str, int]:
    """The new logs in a directory, each with its call. A call that has ended without one is marked as not observed."""
    awaited = dict(journal.facts.get(_AWAITED) or ())
    if not awaited:
        return {}
    calls = [call for call in map(journal.get, awaited) if isinstance(call, ToolEntry)]
    names = [name for name in files.names_in(directory) if re.fullmatch(r"\d+-\d+", name) and name not in known]
    commands = {name: _commands_in(observer_log.shell_line(os.path.join(directory, name))) for name in names}
    claimed: dict[str, int] = {}
    for call in calls:
        later = [name for name in names if name not in claimed and int(name.partition("-")[0]) >= call.began * 1e9]
        matching = [name for name in later if awaited[call.id] in commands[name]]
        # The agent may have respelled the command, and so may another hook.
        is_the_only_one = len(calls) == len(later) == 1 and call.ended is not None
        if matching or is_the_only_one:
            claimed[(matching or later)[0]] = call.id
        elif call.ended is not None:
            journal.update(call, observed="none", blind_spots=[str(BlindSpot(Reason.NO_LOG))])
    left = [(call.id, awaited[call.id]) for call in calls if call.ended is None and call.id not in claimed.values()]
    journal.facts.set(_AWAITED, left or None)
    return claimed


def _commands_in(line: str) -> list[str]:
    """Their hashes. Claude Code's line ends `&& eval 'COMMAND' < /dev/null && pwd -P >| FILE`."""
    starts = (match.end() for match in re.finditer(r"(?:^|&& )eval ", line))
    return [_hash(word) for start in starts for word in privileges.split(line[start:])[:1]]


def _hash(command: str) -> str:
    return hash_of(command.encode(errors="replace")).hex()
