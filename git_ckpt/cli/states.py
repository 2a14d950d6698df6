"""Warnings about the `[[state]]`s that a command has just captured."""

from collections.abc import Mapping

from git_ckpt.cli.console import Console
from git_ckpt.config.settings import KINDS
from git_ckpt.journal.entries import Capture
from git_ckpt.resources.captures import rule_of
from git_ckpt.workspace import Workspace


def warn(ws: Workspace, console: Console, captures: Mapping[str, Capture]) -> None:
    """Of what a restore will not be able to put back. A mere fingerprint is as it was asked for."""
    for table in ws.config["state"]:
        name, is_stored = table["name"], "preset" in table or "capture" in table
        if (each := captures.get(name)) and not (each.blob if is_stored else each.fingerprint):
            console.warn(f"state '{name}' was not captured: {each.problem}")
        if words := set(rule_of(table)).difference(KINDS, (rule["id"] for rule in ws.config["rule"])):
            from git_ckpt.effects.rulebook import built_in

            for word in sorted(words.difference(rule["id"] for rule in built_in().rules.tables)):
                console.warn(
                    f"the rule of state '{name}' has '{word}', which is neither a kind of effect nor a rule's id"
                )
