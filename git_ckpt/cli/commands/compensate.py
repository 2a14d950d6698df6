"""`compensate`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from git_ckpt.capture import recording
from git_ckpt.capture.publish import publish
from git_ckpt.cli import child, context, documents
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.effects import compensation
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import CKPT, CommandEntry, Effect, Entry
from git_ckpt.journal.redact import redact
from git_ckpt.restore import revisions
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("entry", metavar="ENTRY", help="the entry whose effects to take back")
    parser.add_argument("--done", action="store_true", help="run nothing; record that you have dealt with them")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only say what would run")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console, lenient=args.done, follow_hooks=True) as ws:
        entry = revisions.entry_named(ws.journal, args.entry)
        effects = compensation.standing(ws.journal, entry)
        actions = {} if args.done else compensation.actions(ws.config, effects)
        settled = effects if args.done else [effect for each in actions.values() for effect in each]
        left = [effect for effect in effects if effect not in settled]
        ways_out = [
            *(
                f"name a command for '{each.rule}' or '{each.kind}' under [compensate] in your settings"
                for each in left
            ),
            f"if you have dealt with it yourself: git ckpt compensate {entry.id} --done",
        ]
        if not settled:
            raise CkptError(f"no compensating action is configured for entry {entry.id}", *ways_out)
        shown = [redact(action, ws.config["journal.redact"]) for action in actions]
        for text, (action, its_effects) in zip(shown, actions.items(), strict=True):
            console.say(f"{'Would run' if args.dry_run else 'Running'}: {escape(text)}")
            if not args.dry_run:
                _act(ws, console, entry, action, its_effects)
        if args.done and not args.dry_run:
            _take_word(ws, entry, effects)

    if args.json:
        lists = {"settled": settled, "effects": left}
        described = {key: [documents.of_effect(effect, entry) for effect in each] for key, each in lists.items()}
        console.json({"entry": entry.id, "actions": shown, "dry_run": args.dry_run, **described})
    for effect in settled:
        console.say(f"{'Would settle' if args.dry_run else 'Settled'} #{entry.id}: {escape(effect.reason)}")
    if left:
        console.warn(f"this still stands: {'; '.join(effect.reason for effect in left)}", *ways_out)
    return PARTIAL if left else DONE


def _take_word(ws: Workspace, entry: Entry, effects: Sequence[Effect]) -> None:
    note = CommandEntry(source=CKPT, command=f"compensate {entry.id} --done", compensates=entry.id)
    with ws.store.transaction(durable=True):
        compensation.settle(ws.store, ws.journal, effects, recording.moment(ws, note, os.getpid()), has_acted=False)


def _act(ws: Workspace, console: Console, entry: Entry, action: str, effects: Sequence[Effect]) -> None:
    own = CommandEntry(command=redact(action, ws.config["journal.redact"]), directory=".", compensates=entry.id)
    with ws.store.transaction(durable=True):
        own = recording.begin(ws, own, os.getpid())
    publish(
        ws.repo, ws.store, ws.journal
    )  # so that the action can be told the commit of the checkpoint before the effect
    environment = compensation.environment(ws.repo, ws.journal, entry, effects[0])
    status = child.run(console, ["/bin/sh", "-c", action], directory=ws.repo.root, environment=environment)
    if status == 0:  # before the checkpoint, whose failure must not invite running the action twice
        compensation.settle(ws.store, ws.journal, effects, own, has_acted=True)
    ws.is_lenient = True
    recording.end(ws, own, status)
    publish(ws.repo, ws.store, ws.journal)
    if status:
        raise CkptError(
            f"the compensating action exited with {status}, so the effect of entry {entry.id} still stands",
            f"if you deal with it yourself: git ckpt compensate {entry.id} --done",
        )
