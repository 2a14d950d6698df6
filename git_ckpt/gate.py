"""The approval gate, and the one way in which shells, agents and `run` begin a command.

`review` decides and takes no lock, so that it never waits for a checkpoint. `begin` journals the outcome.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from blake3 import blake3

from git_ckpt.config.loader import Config
from git_ckpt.config.settings import MODES
from git_ckpt.effects.classifier import Classified, classify
from git_ckpt.effects.findings import Finding
from git_ckpt.effects.mcp import classify_tool
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import TOOL, Effect, Entry, GatedEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.redact import PRIVATE, redact
from git_ckpt.platform import files, processes
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

Gated = TypeVar("Gated", bound=GatedEntry)

SHELL, AGENTS = "shell", "agents"
RUN, ASK, DENY = "run", "ask", "deny"

# Decisions, as an entry's `gate` field has them.
ASKED = "asked"  # in an agent's own prompt, whose answer we do not hear
CONFIRMED, DECLINED = "confirmed", "declined"  # a person's answer
APPROVED = "approved"  # beforehand, with `git ckpt approve`
DENIED = "denied"
UNCHECKED = "unchecked"  # the gate would have held it, but it was running before the gate could answer

_FOR_PEOPLE = {"approve", "trust", "task accept"}
_PAST_THE_GATE = {"disable", "uninstall", "purge", "compensate"}
_UNREAD = "the shell kept this line private, so the gate cannot check it"


class Tool(NamedTuple):
    """An MCP call."""

    name: str  # `SERVER/TOOL` or `mcp__SERVER__TOOL`
    arguments: str = ""  # in any stable form; an approval holds only for the same


class Verdict(NamedTuple):
    action: str
    effects: Sequence[Finding] = ()
    reason: str = ""  # why it is held, with secrets taken out
    decision: str = ""  # empty if the gate had nothing to decide
    key: str = ""  # what `approve` would let through; empty if it cannot

    @property
    def message(self) -> str:
        """For whoever is asked or refused. It is safe to print."""
        reason = "".join(each if each.isprintable() else "?" for each in self.reason)
        if self.action != DENY:
            return f"git ckpt: {reason}"
        way_out = "; a person can let it through once with 'git ckpt approve' in a terminal of their own"
        return f"git ckpt denied this: {reason}{way_out * bool(self.key)}"

    def unchecked(self) -> "Verdict":
        """For something that is running already, whatever the gate would have said."""
        return self._replace(action=RUN, decision=self.decision and UNCHECKED)

    def answered(self, answer: bool | None) -> "Verdict":
        """What follows from asking. None means that nobody was there."""
        if answer is None:
            return self._replace(action=DENY, decision=DENIED, reason=f"{self.reason}, and nobody is there to ask")
        return self._replace(action=RUN if answer else DENY, decision=CONFIRMED if answer else DECLINED)


def describe(config: Config, finding: Finding, *, is_private: bool = False) -> str:
    if is_private or not finding.details:
        return finding.reason
    details = ", ".join(redact(detail, config["journal.redact"])[:200] for detail in finding.details)
    return f"{finding.reason}: {details}".encode(errors="replace").decode()


def assess(
    ws: Workspace, actor: str, subject: str | Sequence[str] | Tool, directory: str, search_path: str | None = None
) -> Verdict:
    """What the settings say of a shell line, a program with its arguments, or an MCP call. It changes nothing."""
    with ws.holding_config():
        config = ws.config
        if isinstance(subject, Tool):
            found = Classified(classify_tool(ws.config, subject.name))
        else:
            found = classify(ws, subject, directory, search_path)
    effects = [finding for finding in found.findings if not finding.is_delegated]
    if actor == AGENTS and found.ckpt_commands:
        kept = _FOR_PEOPLE | _PAST_THE_GATE if config.is_gated(AGENTS) else _FOR_PEOPLE
        if names := sorted(found.ckpt_commands & kept):
            return Verdict(DENY, effects, f"'git ckpt {names[0]}' is for a person to run, not an agent", DENIED)
    if actor == SHELL and isinstance(subject, str) and not subject.strip() and config.is_gated(SHELL):
        # Denying would lock a person out of a shell that keeps every line private.
        return Verdict(ASK, (), _UNREAD, ASKED)

    # `git ckpt run` obeys the shell's gate itself, and cannot use an agent's prompt.
    modes = {finding: config.gate(actor, finding.kind) for finding in (found.findings if actor == AGENTS else effects)}
    mode = max(modes.values(), key=MODES.index, default="off")
    if mode == "off":
        return Verdict(RUN, effects)
    is_private = actor == SHELL and isinstance(subject, str) and subject[0] in " \t"
    held = (
        f"{describe(ws.config, each, is_private=is_private)} ({each.kind})" for each in modes if modes[each] != "off"
    )
    key = key_of(actor, subject, directory)
    return Verdict(mode, effects, "; ".join(held), ASKED if mode == ASK else DENIED, key)


def review(
    ws: Workspace,
    actor: str,
    subject: str | Sequence[str] | Tool,
    directory: str,
    *,
    can_ask: bool,
    search_path: str | None = None,
) -> Verdict:
    """Decides whether something may run now, and uses up a person's approval of it. `directory` is absolute."""
    verdict = assess(ws, actor, subject, directory, search_path)
    if verdict.key and use(ws.worktree, verdict.key):
        return verdict._replace(action=RUN, decision=APPROVED)
    return verdict.answered(None) if verdict.action == ASK and not can_ask else verdict


def begin(
    ws: Workspace,
    verdict: Verdict,
    entry: Gated,
    open_entry: Callable[[Gated], Gated],
    is_late: Callable[[], bool] = lambda: False,
) -> Gated:
    """Journals a verdict. What may run is opened with `open_entry`, and its effects stand from then on.

    What is denied becomes an entry that has already ended, and takes no checkpoint. `is_late` says whether
    the command may be running already.
    """
    if verdict.decision:
        entry = replace(entry, gate=verdict.decision, gate_reason=verdict.reason)
    if later := [finding.rule for finding in verdict.effects if finding.is_later]:
        entry = replace(entry, later=later)
    with ws.store.transaction():
        if verdict.action == DENY:
            now, tip = time.time(), ws.journal.checkpoints.tip()
            state = tip.id if tip else None
            entry = ws.journal.add(replace(entry, began=now, ended=now, before=state, after=state))
            if verdict.key:
                hold(ws.journal, entry, verdict.key)
            return entry
        entry = open_entry(entry)
        for finding in verdict.effects:
            reason = describe(ws.config, finding, is_private=entry.command == PRIVATE)
            ws.journal.effects.add(Effect(entry.id, finding.kind, finding.rule, reason))
        if verdict.effects and ws.config["state"]:
            from git_ckpt.resources import captures

            return captures.before_command(ws, entry, is_late)
        return entry


def withdraw(store: Store, journal: Journal, entry: Gated) -> Gated:
    """For an entry that was opened, but is known not to have run: it has no effects."""
    with store.transaction():
        journal.effects.remove(entry.id)
        return _decided(journal, entry, DECLINED)


def confirm(store: Store, journal: Journal, entry: Gated) -> Gated:
    """For an entry that is known to have run, so that the person who was asked said yes."""
    with store.transaction():
        return _decided(journal, entry, CONFIRMED)


def _decided(journal: Journal, entry: Gated, decision: str) -> Gated:
    if entry.gate != ASKED:
        return entry
    return journal.update(entry, gate=decision)


# Commands that the gate has held, and a person's leave for one of them to run once.
#
# An approval is an empty file named for the exact command. Removing it is using it, which only one caller
# can do and which needs no lock.

LIFETIME = 3600  # seconds, of a held command and then of its approval
_HELD = "held"  # a fact: each held command's key, with its entry and time
_MOST_HELD = 50


def key_of(actor: str, subject: str | Sequence[str], directory: str) -> str:
    subject = subject.strip() if isinstance(subject, str) else subject
    return blake3(json.dumps([actor, subject, os.path.realpath(directory)]).encode()).hexdigest(16)


def _path(worktree: Worktree, key: str) -> str:
    return f"{worktree.own_dir}/approved/{key}"


def _held(journal: Journal) -> dict[str, tuple[int, float]]:
    return {key: held for key, held in (journal.facts.get(_HELD) or {}).items() if time.time() - held[1] < LIFETIME}


def hold(journal: Journal, entry: Entry, key: str) -> None:
    others = [(each, held) for each, held in _held(journal).items() if each != key]
    journal.facts.set(_HELD, dict([*others[-_MOST_HELD:], (key, (entry.id, entry.began))]))


def held(journal: Journal) -> list[GatedEntry]:
    """Newest first."""
    return [entry for id, _ in reversed(_held(journal).values()) if isinstance(entry := journal.get(id), GatedEntry)]


def approve(worktree: Worktree, store: Store, journal: Journal, entry: Entry) -> GatedEntry:
    with store.transaction():
        waiting = _held(journal)
        key = next((key for key, (id, _) in waiting.items() if id == entry.id), None)
        if key is None or not isinstance(entry, GatedEntry):
            raise CkptError(f"entry {entry.id} is not waiting for approval", "'git ckpt approve --list' shows what is")
        journal.facts.set(_HELD, {each: held for each, held in waiting.items() if each != key})
        os.makedirs(os.path.dirname(_path(worktree, key)), 0o700, exist_ok=True)
        files.replace(_path(worktree, key), durable=False)
        return journal.update(entry, approved_at=time.time())


def use(worktree: Worktree, key: str) -> bool:
    try:
        given = os.stat(_path(worktree, key)).st_mtime
        os.unlink(_path(worktree, key))
    except FileNotFoundError:
        return False
    return time.time() - given < LIFETIME


def require_person(journal: Journal, command: str) -> None:
    """Refuses a process that runs below an agent's open tool call, in any worktree."""
    ancestors = set(processes.lineage(os.getpid()))
    if any(entry.kind == TOOL and entry.owner in ancestors for entry in journal.running_anywhere()):
        raise CkptError(
            f"'git ckpt {command}' is for a person to run, not an agent", "run it in a terminal of your own"
        )
