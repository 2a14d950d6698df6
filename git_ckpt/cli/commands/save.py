"""`save`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import count
from git_ckpt.paths import as_text
from git_ckpt.scope import survey
from git_ckpt.scope.reasons import WORDS
from git_ckpt.sizes import format_size
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import as_root
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_MOST_LISTED = 10


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="what to call it; by default, its entry number")
    parser.add_argument("-m", "--message", default="", metavar="MSG", help="a note to go with it")
    parser.add_argument("-f", "--force", action="store_true", help="replace a checkpoint of the same name")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws, ws.scanning_ahead():
        from git_ckpt.capture import saves

        saved = saves.save(ws, args.name, args.message, force=args.force)
        state = ws.state(ws.checkpoints.newest())
        watched = survey.roots(ws, state, Tier.WATCHED)
        states = _capture_states(ws, console, saved.id) if saved.id and ws.config["state"] else []
        if args.json:
            not_stored = [documents.of_covered(each, WORDS[each.reason]) for each in watched]
            unsettled = sorted(map(as_text, state.unsettled))
            more = {"states": states}
            console.json({**documents.of_saved(saved), "not_stored": not_stored, "unsettled": unsettled, **more})
        stored = [str(each["name"]) for each in states if each["stored"]]
        name = f"{escape(saved.name)} (entry {saved.id})" if saved.name else f"entry {saved.id}"
        console.say(f"Saved {name}: {summary(ws, state)}" + "".join(f", state '{escape(each)}'" for each in stored))
        console.say(*not_stored_lines(watched, state))
        context.tidy_up(ws, console)
    return DONE


def _capture_states(ws: Workspace, console: Console, entry: int) -> list[dict[str, object]]:
    from git_ckpt.beyond import captures
    from git_ckpt.cli import states

    taken = captures.at_save(ws, entry)
    states.warn(ws, console, taken)
    return captures.described(taken)


def summary(ws: Workspace, state: State) -> str:
    files, sizes, _ = ws.manifests.totals(as_root(state.manifest))
    in_vault = f", {files[Tier.VAULT]:,} in the vault ({format_size(sizes[Tier.VAULT])})"
    return f"{count(files[Tier.GIT], 'file')} in git" + in_vault * bool(files[Tier.VAULT])


def not_stored_lines(watched: list[survey.Covered], state: State) -> list[str]:
    lines = [
        f"  {escape(each.path)}{'/' * each.is_directory} ({format_size(each.size)}): {WORDS[each.reason]}"
        for each in watched
    ]
    lines += [f"  {escape(path)}: it kept changing while it was read" for path in sorted(state.unsettled)]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED:,} more: 'git ckpt scope --all' lists them"]
    return ["Not stored:", *lines] if lines else []
