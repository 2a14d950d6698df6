"""Takes a command that a method is about to run through the approval gate."""

import os
from collections.abc import Sequence

from git_ckpt import gate
from git_ckpt.api.base import Ask
from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.workspace import Workspace


def begin(ws: Workspace, ask: Ask, words: Sequence[str], entry: CommandEntry) -> CommandEntry:
    """Opens its entry and records its effects, if the gate lets it through."""
    return open_entry(ws, decide(ws, ask, words, entry), entry)


def open_entry(ws: Workspace, verdict: gate.Verdict, entry: CommandEntry) -> CommandEntry:
    gate.prepare(ws, entry.command)
    with ws.store.transaction(durable=True):
        return gate.begin(ws, verdict, entry, lambda entry: recording.begin(ws, entry, os.getpid()))


def decide(
    ws: Workspace, ask: Ask, words: Sequence[str], entry: CommandEntry, *, is_confined: bool = False
) -> gate.Verdict:
    """If the gate holds the command, that is journaled and raised.

    Call it outside any transaction: nobody should wait on the lock while a person thinks.
    """
    directory = os.path.normpath(os.path.join(ws.repo.root, entry.directory))
    verdict = gate.review(ws, gate.SHELL, words, directory, can_ask=True, search_path=os.environ.get("PATH"))
    if verdict.action == gate.ASK:
        verdict = verdict.answered(ask(verdict.message))
    if verdict.action == gate.DENY:
        entry = open_entry(ws, verdict, entry)
        raise CkptError(
            f"the gate held this command: {verdict.reason}", f"'git ckpt approve {entry.id}' lets it through once"
        )
    if is_confined:  # whatever it tries, it can only harm the workspace
        return verdict._replace(effects=[each for each in verdict.effects if each.kind == "watched"])
    return verdict
