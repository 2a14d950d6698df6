"""`show`."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from git_ckpt.cli import context, documents, patches
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.holdings import not_stored_lines, summary
from git_ckpt.cli.words import ago, title
from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import SAVE, SaveEntry
from git_ckpt.paths import as_text
from git_ckpt.restore import revisions
from git_ckpt.restore.revisions import Target
from git_ckpt.review import patch
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [CKPT] [<options>] [-- PATH...]\n       %(prog)s CKPT:PATH"
    parser.add_argument("checkpoint", nargs="?", default="latest", metavar="CKPT", help="by default, latest")
    patches.configure(parser)


def run(args: Namespace, console: Console) -> int:
    name, colon, path = args.checkpoint.partition(":")
    with context.workspace(console, lenient=True, follow_hooks=True) as ws:
        if colon and not revisions.is_time(args.checkpoint):
            return _print_file(ws, console, revisions.resolve(ws, name), path)
        with ws.store.locked():
            target = revisions.resolve(ws, args.checkpoint)
            changes = _changes(ws, target, context.pathspec(ws, args.rest))
            output = patches.render(ws, console, args, changes)
            heading = "".join(f"{line}\n" for line in _heading(ws, console, target))
            entry = documents.of_entry(ws, target.entry) if target.entry else {}
    if args.json:
        places = {"checkpoint": target.label, "ref": target.ref, "commit": target.commit, "time": target.time}
        console.json({**entry, **places, **patches.document(changes, output)})
    else:
        console.page(output if args.nul else os.fsencode(heading) + b"\n" * bool(output) + output)
    return DONE


def _changes(ws: Workspace, target: Target, pathspec: Pathspec) -> list[Difference]:
    """What an entry changed. A save changes nothing, so like a stash it is compared with HEAD."""
    entry, state = target.entry, target.state
    if entry and entry.kind != SAVE and not target.is_before:
        before = revisions.of_entry(ws, entry, before=True).state
        with ws.store.transaction(preview=True):
            return patch.differences(ws.store.manifests, before, state, pathspec)
    return patch.since_head(
        ws.repo, ws.store, state, revisions.published(ws.repo, ws.store, ws.journal, target), pathspec
    )


def _heading(ws: Workspace, console: Console, target: Target) -> Iterator[str]:
    entry = None if target.is_before else target.entry
    yield console.paint(
        f"checkpoint {escape(target.label)}" + (f" ({target.commit[:12]})" if target.commit else ""), "yellow"
    )
    if entry:
        status = f" (exit {entry.exit})" if entry.exit else ""
        yield f"Entry:  #{entry.id} {entry.source}: {title(entry)}{status}"
    yield f"Date:   {time.strftime('%a %b %d %H:%M:%S %Y', time.localtime(target.time))} ({ago(target.time)})"
    yield f"HEAD:   {escape(target.state.head.describe())}"
    yield f"Holds:  {summary(ws, target.state)}"
    yield from not_stored_lines(ws, target.state)
    if isinstance(entry, SaveEntry) and entry.message:
        yield from ("", *(f"    {escape(line)}" for line in entry.message.split("\n")))


def _print_file(ws: Workspace, console: Console, target: Target, name: str) -> int:
    """As in git, the path is from the root unless it begins with `./` or `../`."""
    spec = f":(literal){name}" if name.startswith(("./", "../")) else f":(top,literal){name}"
    item = ws.store.manifests.lookup(target.state.manifest, context.pathspec(ws, [spec]).included[0].path)
    if item is None or item.is_directory or not item.is_stored:
        raise CkptError(
            f"checkpoint {target.label} holds no file '{name}'", f"'git ckpt scope {target.label} -- {name}' says why"
        )
    if console.wants_json:
        console.json({"path": name, "content": as_text(ws.store.blobs.read(item))})
    else:
        for chunk in ws.store.blobs.chunks(item):
            console.write(chunk)
    return DONE
