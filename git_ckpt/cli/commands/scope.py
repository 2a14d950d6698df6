"""`scope`."""

from argparse import Namespace
from collections.abc import Iterator

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import count, path_of, shorten, spare_summary
from git_ckpt.sizes import format_size

_PROMISES = {
    "git": "restored exactly",
    "vault": "restored exactly, on this machine",
    "watched": "not stored; a change is reported",
    "skipped": "left alone",
}
_MOST_LISTED = 6
_INDENT = " " * 13


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [CKPT] [<options>] [-- PATH...]"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("checkpoint", nargs="?", metavar="CKPT", help="by default, one taken now")
    parser.add_argument("--all", action="store_true", help="list every root of each tier")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        scope = workspace.scope(args.checkpoint, args.rest, measure_disk=args.json or not (args.rest or args.quiet))
    if args.json:
        console.json(scope)
    elif args.rest:
        shown = [each for each in scope.paths if not args.quiet or each.tier in ("watched", "skipped")]
        console.page(f"{each.tier:<8} {escape(each.path)}: {escape(each.reason)}" for each in shown)
    elif args.quiet:
        console.page(_only_problems(console, scope, args.all))
    else:
        console.page(_lines(console, scope, args.all))
    return DONE


def _lines(console: Console, scope: api.Scope, everything: bool) -> Iterator[str]:
    subject = f"Checkpoint {escape(scope.checkpoint)} covers" if scope.checkpoint else "A checkpoint now would cover"
    git_state = "git state" if scope.git_state else "the index"
    yield f"{subject} {git_state}, HEAD ({escape(scope.head)}), and:"
    yield ""
    for name, tier in scope.tiers.items():
        yield from _tier(console, name, tier, everything)
    yield from (_state(console, state) for state in scope.states)
    yield from _unsettled(scope)
    yield ""
    yield "On disk: " + ", ".join(f"{name} {format_size(size)}" for name, size in scope.disk.items())
    yield f"Spare: {spare_summary(scope.spare)}"
    if scope.spare.holds:
        yield f"  It holds {scope.spare.holds}. It does not cover:"
        yield from (f"  - {escape(each)}" for each in scope.spare.not_covered)
    yield from _effects(scope)
    yield "Never covered:"
    yield from (f"  - {each}" for each in scope.not_covered)


def _only_problems(console: Console, scope: api.Scope, everything: bool) -> Iterator[str]:
    if scope.tiers["watched"].files:
        yield from _tier(console, "watched", scope.tiers["watched"], everything)
    yield from (_state(console, state) for state in scope.states if not state.stored)
    yield from _unsettled(scope)
    yield from _effects(scope)


def _tier(console: Console, name: str, tier: api.TierScope, everything: bool) -> Iterator[str]:
    label = f"  {console.paint(f'{name:<8}', 'bold')}"
    if not tier.files:
        yield f"{label} nothing"
    elif name == "skipped":
        yield f"{label} {count(tier.files, 'path')}: {_PROMISES[name]}"
    else:
        yield f"{label} {count(tier.files, 'file')}, {format_size(tier.bytes)}: {_PROMISES[name]}"
    roots = tier.roots if everything else tier.roots[:_MOST_LISTED]
    for root in roots:
        size = f"{count(root.files, 'file')}, {format_size(root.bytes)}" if root.directory else format_size(root.bytes)
        described = path_of(root) if name == "skipped" else f"{path_of(root)} ({size})"
        yield f"{_INDENT}{described}: {root.reason}"
    if len(roots) < len(tier.roots):
        yield f"{_INDENT}and {len(tier.roots) - len(roots):,} more: --all lists them"


def _state(console: Console, state: api.CapturedState) -> str:
    return f"  {console.paint('state   ', 'bold')} {escape(state.name)}: {escape(state.reason)}"


def _unsettled(scope: api.Scope) -> Iterator[str]:
    return (f"  unsettled {escape(path)}: it changed while it was read" for path in scope.unsettled)


def _effects(scope: api.Scope) -> Iterator[str]:
    if scope.effects:
        yield "Effects that no restore takes back:"
    for effect in scope.effects:
        yield f"  #{effect.entry} {shorten(escape(effect.command), 60)}: {escape(effect.reason)}"
