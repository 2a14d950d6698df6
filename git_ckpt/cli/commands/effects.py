"""`effects`, `compensate`, `approve` and `trust`."""

from argparse import Namespace

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import ago, shorten
from git_ckpt.errors import UsageError

_COVERAGE_WARNINGS = {
    "none": "Commands were not recorded since then.",
    "some": "Not all commands were recorded since then.",
}


def configure(parser: Parser, command: str) -> None:
    if command == "effects":
        parser.add_argument("checkpoint", metavar="CKPT", nargs="?", help="only those since this checkpoint")
        parser.add_argument("--explain", metavar="LINE", help="classify a command line, without running it")
    elif command == "compensate":
        parser.add_argument("entry", metavar="ENTRY", help="the entry whose effects to take back")
        parser.add_argument("--done", action="store_true", help="run nothing; record that you have dealt with them")
        parser.add_argument("-n", "--dry-run", action="store_true", help="only say what would run")
    elif command == "approve":
        choice = parser.exclusive_group()
        choice.add_argument("entry", metavar="ENTRY", nargs="?", help="the held command; by default the newest")
        choice.add_argument("--list", action="store_true", help="show the held commands, and approve none")
    else:
        choice = parser.exclusive_group()
        choice.add_argument("--show", action="store_true", help="only say what needs trust, and whether it has it")
        choice.add_argument("--revoke", action="store_true", help="withdraw it, in every worktree")


def run(args: Namespace, console: Console) -> int:
    commands = {"effects": _effects, "compensate": _compensate, "approve": _approve, "trust": _trust}
    with context.open_workspace(console) as workspace:
        return commands[args.command](workspace, args, console)


def _effects(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    if args.explain is not None:
        return _explain(workspace, args, console)
    effects = workspace.effects(args.checkpoint)
    if args.json:
        console.json(effects)
    for effect in effects:
        console.say(
            f"{console.paint(f'#{effect.entry}', 'yellow')} {shorten(escape(effect.title), 70)} ({ago(effect.began)})",
            f"    {console.paint(escape(effect.kind), 'red')}: {escape(effect.reason)}",
        )
    if not effects:
        console.say("No recorded effect stands.")
    if args.checkpoint and (warning := _COVERAGE_WARNINGS.get(workspace.coverage(args.checkpoint))):
        console.say(warning)
    if effects:
        console.hint("'git ckpt compensate ENTRY' takes one back; with --done it records that you have")
    return DONE


def _explain(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    if args.checkpoint:
        raise UsageError("--explain takes the whole line as one argument", "git ckpt effects --explain 'git push'")
    explanation = workspace.explain_effects(args.explain)
    if args.json:
        console.json(explanation)
    for effect in explanation.effects:
        notes = [f"rule {effect.rule}", *(f"{actor}: {mode}" for actor, mode in effect.gate.items() if mode != "off")]
        text = escape(f"{effect.reason} ({', '.join(notes)})")
        console.say(f"{console.paint(f'{effect.kind:<10}', 'red')} {text}")
    if not explanation.effects:
        console.say("No effect recognised.")
    return DONE


def _compensate(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    def announce(action: str) -> None:
        console.say(f"{'Would run' if args.dry_run else 'Running'}: {escape(action)}")

    result = workspace.compensate(args.entry, done=args.done, dry_run=args.dry_run, on_action=announce)
    if args.json:
        console.json(result)
    for effect in result.settled:
        console.say(f"{'Would settle' if args.dry_run else 'Settled'} #{result.entry}: {escape(effect.reason)}")
    return PARTIAL if result.effects else DONE


def _approve(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    if args.list:
        waiting = workspace.held()
        if args.json:
            console.json(waiting)
        console.say(*[_held_lines(console, each) for each in waiting] or ["No command is waiting for approval."])
        return DONE
    approved = workspace.approve(args.entry)
    if args.json:
        console.json(approved)
    console.say("Approved, to run once within the hour:", _held_lines(console, approved))
    console.hint("nothing has run yet: give the same command again, from the same directory")
    return DONE


def _held_lines(console: Console, held: api.HeldCommand) -> str:
    number = console.paint(f"#{held.entry}", "yellow")
    return f"{number} {escape(held.title)} ({ago(held.began)})\n    {escape(held.reason)}"


def _trust(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    trust = workspace.trust(show=args.show, revoke=args.revoke)
    if args.json:
        console.json(trust)
    if args.revoke:
        headline = "Withdrew the trust in" if trust.had_trust else "There was no trust in"
    elif args.show:
        headline = "Trusted:" if trust.trusted else "Not trusted:"
    else:
        headline = "Accepted that there is nothing in" if trust.is_empty else "Trusted"
    if not (trust.is_empty and trust.by_agents):
        console.say(f"{headline} {escape(trust.path)}", *(f"  {escape(line)}" for line in trust.settings))
    for path in dict.fromkeys(each.path for each in trust.by_agents):
        console.say(
            f"{'Not trusted:' if args.show else 'Trusted'} what was written to {escape(path)} during an agent's call",
            *(f"  {escape(each.setting)}" for each in trust.by_agents if each.path == path),
        )
    if trust.trusted and not (args.show or trust.is_empty):
        console.hint("any edit to the file withdraws this, and so does 'git ckpt trust --revoke'")
    return DONE
