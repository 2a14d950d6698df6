"""`trust`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.config import loader, trust
from git_ckpt.config.settings import SETTINGS
from git_ckpt.errors import CkptError
from git_ckpt.gate import require_person
from git_ckpt.ipc import control
from git_ckpt.journal.redact import redact
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--show", action="store_true", help="only say what needs trust, and whether it has it")
    choice.add_argument("--revoke", action="store_true", help="withdraw it, in every worktree")


def run(args: Namespace, console: Console) -> int:
    # Not `context.workspace`, whose warnings would be about the very file that is being accepted.
    repo = context.repository(console)
    control.settle(repo)
    path = f"{repo.root}/{loader.COMMITTED}"
    with Workspace(repo, console.progress, lenient=True) as ws, ws.store.locked():
        content = b"" if args.revoke else loader.read(path)  # read once: what is shown is what is accepted
        settings = list(_needing_trust(loader.parse(content, path)))
        if not args.show:
            require_person(ws.journal, "trust")
        if args.revoke:
            headline = "Withdrew the trust in" if trust.revoke(repo) else "There was no trust in"
        elif args.show:
            headline = "Trusted:" if trust.is_trusted(repo, content) else "Not trusted:"
        elif content or trust.last_accepted(repo):
            trust.accept(repo, content)
            headline = "Trusted" if content else "Accepted that there is nothing in"
        else:
            raise CkptError(f"this workspace has no {loader.COMMITTED} to trust, or an empty one")
        control.write_hook_settings(ws.worktree, ws.config)
        is_trusted = trust.is_trusted(repo, content)
    if args.json:
        console.json({"path": path, "trusted": is_trusted, "settings": settings})
    console.say(f"{headline} {escape(path)}", *(f"  {escape(line)}" for line in settings))
    if is_trusted and not args.show:
        console.hint("any edit to the file withdraws this, and so does 'git ckpt trust --revoke'")
    return DONE


def _needing_trust(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if key == "gate.kinds":
            yield from (f'{key}.{kind}.{actor} = "{mode}"' for (actor, kind), mode in value.items())
        elif key in ("state", "rule"):
            # A command is shown whole: masking could hide part of what is being accepted.
            tables = ({name: redact(each) if name == "url" else each for name, each in it.items()} for it in value)
            yield from (f"{key} = {json.dumps(table, ensure_ascii=False)}" for table in tables)
        elif SETTINGS[key].needs_trust:
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
