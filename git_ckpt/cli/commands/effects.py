"""`effects`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.words import ago, shorten, title
from git_ckpt.config.settings import ACTORS
from git_ckpt.errors import UsageError
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", nargs="?", help="only those since this checkpoint")
    parser.add_argument("--explain", metavar="LINE", help="classify a command line, without running it")


def run(args: Namespace, console: Console) -> int:
    if args.explain is not None and args.checkpoint:
        raise UsageError("--explain takes the whole line as one argument", "git ckpt effects --explain 'git push'")
    with context.workspace(console, lenient=args.explain is None, follow_hooks=True) as ws:
        _list(ws, console, args.checkpoint) if args.explain is None else _explain(ws, console, args.explain)
    return DONE


def _explain(ws: Workspace, console: Console, line: str) -> None:
    import os

    from git_ckpt.gate import classify, describe

    findings = classify(ws, line, current_directory(), os.environ.get("PATH")).findings
    gates = [{actor: ws.config.gate(actor, finding.kind) for actor in ACTORS} for finding in findings]
    if console.wants_json:
        effects = [
            {"kind": finding.kind, "reason": describe(ws.config, finding), "rule": finding.rule, "gate": gate}
            for finding, gate in zip(findings, gates, strict=True)
        ]
        console.json({"effects": effects})
    for finding, gate in zip(findings, gates, strict=True):
        notes = [f"rule {finding.rule}", *(f"{actor}: {mode}" for actor, mode in gate.items() if mode != "off")]
        text = escape(f"{describe(ws.config, finding)} ({', '.join(notes)})")
        console.say(f"{console.paint(f'{finding.kind:<10}', 'red')} {text}")
    if not findings:
        console.say("No effect recognised.")


def _list(ws: Workspace, console: Console, name: str | None) -> None:
    from git_ckpt.restore import report, revisions

    since = revisions.resolve(ws, name).time if name else 0
    effects = ws.journal.effects.standing(since)
    entries = ws.journal.get_many(effect.entry for effect in effects)
    if console.wants_json:
        console.json([documents.of_effect(effect, entries[effect.entry]) for effect in effects])
    for effect in effects:
        entry = entries[effect.entry]
        console.say(
            f"{console.paint(f'#{entry.id}', 'yellow')} {shorten(title(entry), 70)} ({ago(entry.began)})",
            f"    {console.paint(escape(effect.kind), 'red')}: {escape(effect.reason)}",
        )
    if not effects:
        console.say("No recorded effect stands.")
    if name and (coverage := report.coverage(ws.repo, ws.journal, since)) != "full":
        console.say(f"{'Commands were not' if coverage == 'none' else 'Not all commands were'} recorded since then.")
    if effects:
        console.hint("'git ckpt compensate ENTRY' takes one back; with --done it records that you have")
