"""The approval gate, and the one way in which shells, agents and `run` begin a command.

`review` decides, and takes no lock so that it never waits for a checkpoint. `begin` journals the outcome.

A denied command is *held* for an hour, during which a person can approve it. An approval is an empty file that is
named for the exact command. Using it means removing it, which only one caller can do and which needs no lock.
"""

import json
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from blake3 import blake3

from git_ckpt.capture import beyond
from git_ckpt.config.loader import Config
from git_ckpt.config.settings import MODES
from git_ckpt.effects import classifier
from git_ckpt.effects.classifier import UNPARSED, Classified
from git_ckpt.effects.command import Environment
from git_ckpt.effects.places import Places
from git_ckpt.effects.rulebook import Finding
from git_ckpt.effects.targets import Expansion, Target
from git_ckpt.errors import CkptError
from git_ckpt.journal.callers import owners_around_us
from git_ckpt.journal.entries import TOOL, Effect, Entry, GatedEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.redact import PRIVATE, redact
from git_ckpt.platform import files
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

Gated = TypeVar("Gated", bound=GatedEntry)

# Actors. Each has its own gate.
SHELL, AGENTS = "shell", "agents"
# Actions.
RUN, ASK, DENY = "run", "ask", "deny"
# Decisions, as an entry's `gate` field has them.
ASKED = "asked"  # in an agent's own prompt, whose answer we do not hear
CONFIRMED, DECLINED = "confirmed", "declined"  # a person's answer
APPROVED = "approved"  # beforehand, with `git ckpt approve`
DENIED = "denied"
UNCHECKED = "unchecked"  # the gate would have held it, but it was running before the gate could answer

LIFETIME = 3600  # seconds, of a held command and then of its approval
_HELD = "held"  # the fact that maps each held command's key to its entry and time
_MOST_HELD = 50

_VARIABLE = re.compile(r"\$\{?[A-Za-z_]")
_REMOVES_WORKTREE = re.compile(r"\bworktree\s+remove\b")
_NEVER_FOR_AGENTS = {"approve", "trust", "task accept", "recover --forget"}
_WAYS_AROUND_THE_GATE = {"disable", "uninstall", "purge", "compensate"}
STILL_HELD = "checkpoints and the spare keep what a rewrite removes, until 'git ckpt purge PATH'"
_PRIVATE_LINE = "the shell kept this line private, so the gate cannot check it"
_NOT_READ_WHOLE = "the command is too long or too deeply nested for the gate to check all of it"
_AWAITS_COMMANDS = "it runs whatever is typed into it later, which the gate would not see"


class Tool(NamedTuple):
    """An MCP call."""

    name: str  # `SERVER/TOOL` or `mcp__SERVER__TOOL`
    arguments: str = ""  # in any stable form; an approval holds only for the same arguments


class CutLine(NamedTuple):
    """A shell line of which the hook client passed on only the beginning."""

    text: str


class OpenLine(NamedTuple):
    """A shell line whose input an agent can go on to write, unseen by any hook."""

    text: str


# What the gate judges. A string is a shell line, and any other sequence is a program with its arguments.
Subject = str | Sequence[str] | Tool | CutLine | OpenLine


class Verdict(NamedTuple):
    action: str
    effects: Sequence[Finding] = ()
    reason: str = ""  # why it is held, with secrets masked
    decision: str = ""  # empty if the gate had nothing to decide
    key: str = ""  # names the command for `approve`; empty if it cannot be approved
    subject: Subject = ""  # what was judged; it may hold secrets
    directory: str = ""
    targets: Sequence[Target] = ()  # the outside files that it names
    uses_variables: bool = False  # it may name more, by way of its environment
    is_whole: bool = True  # all of it could be read

    @property
    def message(self) -> str:
        """For whoever is asked or refused. It is safe to print."""
        reason = "".join(each if each.isprintable() else "?" for each in self.reason)
        if self.action != DENY:
            return f"git ckpt: {reason}"
        if self.key:
            reason += "; a person can let it through once with 'git ckpt approve' in a terminal of their own"
        return f"git ckpt denied this: {reason}"

    @property
    def is_plain(self) -> bool:
        """Whether there is nothing to decide, and nothing to save first but the workspace."""
        return self.action == RUN and not (self.decision or self.effects or self.targets or self.uses_variables)

    def unchecked(self) -> "Verdict":
        """For something that is running already, whatever the gate would have said."""
        return self._replace(action=RUN, decision=UNCHECKED if self.decision else "")

    def answered(self, answer: bool | None) -> "Verdict":
        """The verdict once a person has been asked. None means that nobody was there."""
        if answer is None:
            return self._replace(action=DENY, decision=DENIED, reason=f"{self.reason}, and nobody is there to ask")
        return self._replace(action=RUN if answer else DENY, decision=CONFIRMED if answer else DECLINED)


def classify(
    ws: Workspace,
    subject: Subject,
    directory: str,
    search_path: str | None = None,
    environment: Environment | None = None,
) -> Classified:
    """The effects that something would have if it ran in `directory`, which is absolute."""
    config = ws.config
    if isinstance(subject, Tool):
        return Classified(classifier.classify_tool(config, subject.name))
    if isinstance(subject, CutLine):
        found = classify(ws, subject.text, directory, search_path, environment)
        return found._replace(findings=list(dict.fromkeys([*found.findings, UNPARSED])), is_whole=False)
    if isinstance(subject, OpenLine):
        subject = subject.text
    places = Places(ws.repo, ws.store, ws.journal, config)
    return classifier.classify(ws.repo, config, places, subject, directory, search_path, environment)


def describe(config: Config, finding: Finding, *, is_private: bool = False) -> str:
    """The finding's reason, with the paths that it concerns unless the line is private."""
    if is_private or not finding.details:
        return finding.reason
    details = ", ".join(redact(detail, config["journal.redact"])[:200] for detail in finding.details)
    return f"{finding.reason}: {details}".encode(errors="replace").decode()


def assess(ws: Workspace, actor: str, subject: Subject, directory: str, search_path: str | None = None) -> Verdict:
    """What the settings say should happen. It changes nothing, and ignores approvals."""
    with ws.holding_config():
        config = ws.config
        found = classify(ws, subject, directory, search_path)
    effects = [finding for finding in found.findings if not finding.is_delegated]
    line = subject.text if isinstance(subject, CutLine | OpenLine) else subject
    typed = line if actor == SHELL and isinstance(line, str) else None

    if actor == AGENTS and (forbidden := _forbidden_to_agents(config, found.ckpt_commands)):
        return Verdict(DENY, effects, f"'git ckpt {forbidden[0]}' is for a person to run, not an agent", DENIED)
    if typed is not None and not typed.strip() and found.is_whole and config.is_gated(SHELL):
        # Denying would lock a person out of a shell that keeps every line private.
        return Verdict(ASK, (), _PRIVATE_LINE, ASKED)

    # `git ckpt run` applies the shell's gate to its command itself. It cannot use an agent's prompt, though.
    judged = found.findings if actor == AGENTS else effects
    is_private = typed is not None and typed.startswith((" ", "\t"))
    modes, reasons = [], []
    for finding in judged:
        mode = config.gate(actor, finding.kind)
        if mode != "off":
            modes.append(mode)
            reasons.append(f"{describe(config, finding, is_private=is_private)} ({finding.kind})")
    if not found.is_whole and config.is_gated(actor):  # the rest could hold any kind of effect
        modes.append(ASK)
        reasons.append(_NOT_READ_WHOLE)
    if isinstance(subject, OpenLine) and found.awaits_commands and config.is_gated(actor):
        modes.append(ASK)
        reasons.append(_AWAITS_COMMANDS)
    uses_variables = found.has_unknown_path and _VARIABLE.search(str(line)) is not None
    verdict = Verdict(RUN, effects, "", "", "", subject, directory, found.targets, uses_variables, found.is_whole)
    if not modes:
        return verdict

    action = max(modes, key=MODES.index)
    # Approving the beginning of a line would approve any end.
    key = "" if isinstance(subject, CutLine) else _key_of(actor, subject, directory)
    return verdict._replace(
        action=action, reason="; ".join(reasons), decision=ASKED if action == ASK else DENIED, key=key
    )


def _forbidden_to_agents(config: Config, ckpt_commands: frozenset[str]) -> list[str]:
    forbidden = ckpt_commands & _NEVER_FOR_AGENTS
    if ckpt_commands and config.is_gated(AGENTS):
        forbidden |= ckpt_commands & _WAYS_AROUND_THE_GATE
    return sorted(forbidden)


def review(
    ws: Workspace, actor: str, subject: Subject, directory: str, *, can_ask: bool, search_path: str | None = None
) -> Verdict:
    """Decides whether something may run now, and uses up a person's approval of it. `directory` is absolute."""
    verdict = assess(ws, actor, subject, directory, search_path)
    if verdict.key and _use_approval(ws.worktree, verdict.key):
        return verdict._replace(action=RUN, decision=APPROVED)
    if verdict.action == ASK and not can_ask:
        return verdict.answered(None)
    return verdict


def prepare(ws: Workspace, command: str) -> None:
    """Saves what a command may destroy in other worktrees. They need the lock, so call it before the transaction."""
    if _REMOVES_WORKTREE.search(command) and not ws.store.locks.worktree.is_held:
        from git_ckpt.maintenance import worktrees

        worktrees.checkpoint_before_removal(ws.repo, ws.journal, command)


def begin(
    ws: Workspace,
    verdict: Verdict,
    entry: Gated,
    open_entry: Callable[[Gated], Gated],
    is_late: Callable[[], bool] = lambda: False,
    environment: Environment | None = os.environ,
) -> Gated:
    """Journals a verdict. What may run is opened with `open_entry`, and its effects stand from then on.

    What is denied becomes an entry that has already ended, and takes no checkpoint. `is_late` says whether
    the command may be running already. States are captured in its `environment`, which is None if it is not known.
    """
    if verdict.decision:
        entry = replace(entry, gate=verdict.decision, gate_reason=verdict.reason)
    if later := [finding.rule for finding in verdict.effects if finding.is_later]:
        entry = replace(entry, later=later)
    with ws.store.transaction():
        if verdict.action == DENY:
            return _add_denied(ws.journal, entry, verdict.key)
        entry = open_entry(entry)
        for finding in verdict.effects:
            reason = describe(ws.config, finding, is_private=entry.command == PRIVATE)
            ws.journal.effects.add(Effect(entry.id, finding.kind, finding.rule, reason))
        if not entry.missed:
            entry = _save_named_files(ws, verdict, entry, is_late, environment)
        if not captures_a_state(ws.config, verdict):
            return entry
        from git_ckpt.resources import captures

        commands = classify(ws, verdict.subject, verdict.directory, environment=environment).environments
        return captures.before_command(ws, entry, environment, commands, is_late)


def _save_named_files(
    ws: Workspace, verdict: Verdict, entry: Gated, is_late: Callable[[], bool], environment: Environment | None
) -> Gated:
    targets = verdict.targets
    if verdict.uses_variables and environment is not None:
        targets = classify(ws, verdict.subject, verdict.directory, environment=environment).targets
    if not targets:
        return entry
    named = Expansion(targets)
    return beyond.save_named(ws, entry, named.paths.items(), is_late, is_whole=named.is_whole and verdict.is_whole)


def needs_environment(config: Config, verdict: Verdict) -> bool:
    """Whether `begin` has a use for the command's environment."""
    return verdict.uses_variables or captures_a_state(config, verdict)


def captures_a_state(config: Config, verdict: Verdict) -> bool:
    """Whether one of the verdict's effects matches the rule of a `[[state]]`."""
    if not (verdict.effects and config["state"]):
        return False
    from git_ckpt.resources import captures

    return any(captures.matches(table, finding) for table in config["state"] for finding in verdict.effects)


def capture_warnings(config: Config, entry: Entry) -> str:
    """A line for each state that could not be captured before the entry's command."""
    if not entry.states:
        return ""
    from git_ckpt.resources import captures

    return "".join(f"warning: git ckpt: {failure.message}\n" for failure in captures.failures(config, entry.states))


def _add_denied(journal: Journal, entry: Gated, key: str) -> Gated:
    now = time.time()
    tip = journal.checkpoints.tip()
    checkpoint = tip.id if tip else None
    entry = journal.add(replace(entry, began=now, ended=now, before=checkpoint, after=checkpoint))
    if key:
        _hold(journal, entry, key)
    return entry


def withdraw(store: Store, journal: Journal, entry: Gated) -> Gated:
    """For an entry that was opened, but is known not to have run: it has no effects."""
    with store.transaction():
        journal.effects.remove(entry.id)
        return _record_answer(journal, entry, DECLINED)


def confirm(store: Store, journal: Journal, entry: Gated) -> Gated:
    """For an entry that is known to have run. If a person was asked about it, they said yes."""
    with store.transaction():
        return _record_answer(journal, entry, CONFIRMED)


def _record_answer(journal: Journal, entry: Gated, decision: str) -> Gated:
    return journal.update(entry, gate=decision) if entry.gate == ASKED else entry


def held(journal: Journal) -> list[GatedEntry]:
    """The entries that are waiting for approval, newest first."""
    entries = (journal.get(id) for id, _ in reversed(_held(journal).values()))
    return [entry for entry in entries if isinstance(entry, GatedEntry)]


def approve(worktree: Worktree, store: Store, journal: Journal, entry: Entry) -> GatedEntry:
    """Lets a held entry's command run once."""
    with store.transaction():
        waiting = _held(journal)
        key = next((key for key, (id, _) in waiting.items() if id == entry.id), None)
        if key is None or not isinstance(entry, GatedEntry):
            raise CkptError(f"entry {entry.id} is not waiting for approval", "'git ckpt approve --list' shows what is")
        del waiting[key]
        journal.facts.set(_HELD, waiting)
        path = _approval_path(worktree, key)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        files.replace(path, durable=False)
        return journal.update(entry, approved_at=time.time())


def require_person(ws: Workspace, command: str) -> None:
    """Refuses a process that runs below an agent's open tool call, in any worktree."""
    running = ws.journal.running_anywhere()
    around = set(filter(ws.store.presence.is_alive, owners_around_us(running)))
    if any(entry.kind == TOOL and entry.owner in around for entry in running):
        raise CkptError(
            f"'git ckpt {command}' is for a person to run, not an agent", "run it in a terminal of your own"
        )


def _key_of(actor: str, subject: Subject, directory: str) -> str:
    subject = subject.text if isinstance(subject, OpenLine) else subject
    subject = subject.strip() if isinstance(subject, str) else subject
    return blake3(json.dumps([actor, subject, os.path.realpath(directory)]).encode()).hexdigest(16)


def _held(journal: Journal) -> dict[str, tuple[int, float]]:
    """The entry and time of each held command by its key, oldest first."""
    recorded = journal.facts.get(_HELD) or {}
    return {key: (id, when) for key, (id, when) in recorded.items() if time.time() - when < LIFETIME}


def _hold(journal: Journal, entry: Entry, key: str) -> None:
    others = [(other, value) for other, value in _held(journal).items() if other != key]
    journal.facts.set(_HELD, dict(others[-_MOST_HELD:]) | {key: (entry.id, entry.began)})


def _approval_path(worktree: Worktree, key: str) -> str:
    return f"{worktree.own_dir}/approved/{key}"


def _use_approval(worktree: Worktree, key: str) -> bool:
    path = _approval_path(worktree, key)
    try:
        approved_at = os.stat(path).st_mtime
        os.unlink(path)
    except FileNotFoundError:
        return False
    return time.time() - approved_at < LIFETIME
