"""What `diff` and `show` share: their options, and differences as text or JSON."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from git_ckpt.cli.console import Console, escape
from git_ckpt.cli.documents import TIERS, Document
from git_ckpt.paths import as_text
from git_ckpt.review import patch
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace

_LETTERS = {"modify": b"M", "create": b"A", "delete": b"D"}
# Whatever could steer a terminal, less git's own colours.
_CONTROLS = rb"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]|\x1b(?!\[[0-9;]*m)|\r(?!\n|\x1b)|\xc2[\x80-\x9f]"


def configure(parser: ArgumentParser) -> None:
    parser.set_defaults(takes_rest=True)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--stat", action="store_true", help="print how much each file changed")
    forms.add_argument("--name-only", action="store_true", help="print only the changed paths")
    forms.add_argument("--name-status", action="store_true", help="print them with A, M or D")
    parser.add_argument("-z", dest="nul", action="store_true", help="with those two, end each field with NUL")


def render(ws: Workspace, console: Console, args: Namespace, changes: Sequence[Difference]) -> bytes:
    if args.name_only or args.name_status:
        between, end = (b"\0", b"\0") if args.nul else (b"\t", b"\n")
        return b"".join(
            (_LETTERS[patch.action(old, new)] + between) * args.name_status
            + (path if args.nul else os.fsencode(escape(path)))
            + end
            for path, old, new in changes
        )
    colour = "--color=always" if console.uses_colour() and not args.json else "--no-color"
    output = patch.render(
        ws.worktree, ws.store, changes, [f"--stat={min(console.width, 120)}" if args.stat else "--patch", colour]
    )
    if os.isatty(1) and not args.json:
        output = re.sub(_CONTROLS, lambda match: escape(match[0]).encode(), output)
    remarks = ((path, patch.remark(path, old, new)) for path, old, new in changes)
    return output + os.fsencode("".join(f"# {escape(path)}: {remark}\n" for path, remark in remarks if remark))


def document(changes: Sequence[Difference], output: bytes) -> Document:
    return {
        "changes": [
            {"path": as_text(path), "action": patch.action(old, new), "tier": TIERS[item.tier]}
            for path, old, new in changes
            if (item := new or old)
        ],
        "patch": as_text(output),
    }
