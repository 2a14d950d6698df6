"""`scope`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.documents import TIERS, Document
from git_ckpt.cli.words import count, shorten
from git_ckpt.paths import as_text
from git_ckpt.resources import captures
from git_ckpt.restore import revisions
from git_ckpt.scope import survey
from git_ckpt.scope.survey import WORDS
from git_ckpt.sizes import format_size
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import as_root
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_PROMISES = ("restored exactly", "restored exactly, on this machine", "not stored; a change is reported", "left alone")
_MOST_LISTED = 6


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [CKPT] [<options>] [-- PATH...]"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("checkpoint", nargs="?", metavar="CKPT", help="by default, one taken now")
    parser.add_argument("--all", action="store_true", help="list every root of each tier")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console, follow_hooks=True) as ws:
        target = revisions.resolve(ws, args.checkpoint) if args.checkpoint else None
        disk = survey.disk_use(ws.worktree, ws.store, ws.journal) if args.json or not args.rest else {}
        with nullcontext(target.state) if target else context.present_state(ws) as state:
            document = _document(ws, state, args.rest)
        document["states"] = captures.in_scope(ws.journal, ws.config, target.time if target else None)
        since = target.time if target else 0
        effects = [(effect, ws.journal.get(effect.entry)) for effect in ws.journal.effects.standing(since)]
    document.update(disk=disk, effects=[documents.of_effect(effect, entry) for effect, entry in effects if entry])
    if args.json:
        console.json(document)
    elif args.rest:
        console.page(
            f"{each['tier']:<8} {escape(each['path'])}: {escape(each['reason'])}" for each in document["paths"]
        )
    else:
        console.page(_lines(console, document, escape(target.label) if target else None, args.all))
    return DONE


def _document(ws: Workspace, state: State, specs: list[str]) -> Document:
    totals = ws.store.manifests.totals(as_root(state.manifest))
    tiers = {}
    for tier in Tier:
        roots = survey.roots(ws.store.manifests, state, tier) if tier != Tier.GIT else []
        listed = [{**documents.of_covered(each, WORDS[each.reason]), "directory": each.is_directory} for each in roots]
        tiers[TIERS[tier]] = {"files": totals.files[tier], "bytes": totals.sizes[tier], "roots": listed}
    return {
        "tiers": tiers,
        "paths": [
            {"path": as_text(path), "tier": "absent" if tier is None else TIERS[tier], "reason": reason}
            for path, tier, reason in survey.explain(ws.repo, ws.store, ws.config, state, context.pathspec(ws, specs))
        ],
        "unsettled": sorted(map(as_text, state.unsettled)),
        "head": state.head.describe(),
        "not_covered": list(survey.NEVER_COVERED),
    }


def _lines(console: Console, document: Document, label: str | None, everything: bool) -> Iterator[str]:
    subject = f"Checkpoint {label} covers" if label else "A checkpoint now would cover"
    yield f"{subject} the index, HEAD ({escape(document['head'])}), and:"
    yield ""
    for (name, tier), promise in zip(document["tiers"].items(), _PROMISES, strict=True):
        amount = (
            count(tier["files"], "path")
            if name == "skipped"
            else f"{count(tier['files'], 'file')}, {format_size(tier['bytes'])}"
        )
        yield f"  {console.paint(f'{name:<8}', 'bold')} " + (f"{amount}: {promise}" if tier["files"] else "nothing")
        roots = tier["roots"] if everything else tier["roots"][:_MOST_LISTED]
        for root in roots:
            sizes = [count(root["files"], "file")] * root["directory"] + [format_size(root["bytes"])]
            size = "" if name == "skipped" else f" ({', '.join(sizes)})"
            yield f"             {escape(root['path'])}{'/' * root['directory']}{size}: {root['reason']}"
        if len(roots) < len(tier["roots"]):
            yield f"             and {len(tier['roots']) - len(roots):,} more: --all lists them"
    for each in document["states"]:
        yield f"  {console.paint('state   ', 'bold')} {escape(each['name'])}: {escape(each['reason'])}"
    for path in document["unsettled"]:
        yield f"  unsettled {escape(path)}: it changed while it was read"
    yield ""
    yield "On disk: " + ", ".join(f"{name} {format_size(size)}" for name, size in document["disk"].items())
    if document["effects"]:
        yield "Effects that no restore takes back:"
        for effect in document["effects"]:
            yield f"  #{effect['entry']} {shorten(escape(effect['command']), 60)}: {escape(effect['reason'])}"
    yield "Never covered:"
    yield from (f"  - {each}" for each in document["not_covered"])
