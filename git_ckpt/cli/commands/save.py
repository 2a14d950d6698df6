"""`save`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.holdings import not_stored_lines, summary
from git_ckpt.paths import as_text
from git_ckpt.scope import survey
from git_ckpt.scope.survey import WORDS
from git_ckpt.store.items import Tier
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="what to call it; by default, its entry number")
    parser.add_argument("-m", "--message", default="", metavar="MSG", help="a note to go with it")
    parser.add_argument("-f", "--force", action="store_true", help="replace a checkpoint of the same name")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws, ws.worktree.scanning_ahead():
        from git_ckpt.capture import recording

        saved = recording.save(ws, args.name, args.message, force=args.force)
        state = ws.store.state(ws.journal.checkpoints.newest())
        states = _capture_states(ws, console, saved.id) if saved.id and ws.config["state"] else []
        if args.json:
            not_stored = [
                documents.of_covered(each, WORDS[each.reason])
                for each in survey.roots(ws.store.manifests, state, Tier.WATCHED)
            ]
            unsettled = sorted(map(as_text, state.unsettled))
            more = {"states": states}
            console.json({**documents.of_saved(saved), "not_stored": not_stored, "unsettled": unsettled, **more})
        stored = [str(each["name"]) for each in states if each["stored"]]
        name = f"{escape(saved.name)} (entry {saved.id})" if saved.name else f"entry {saved.id}"
        console.say(f"Saved {name}: {summary(ws, state)}" + "".join(f", state '{escape(each)}'" for each in stored))
        console.say(*not_stored_lines(ws, state))
        context.tidy_up(ws, console)
    return DONE


def _capture_states(ws: Workspace, console: Console, entry: int) -> list[dict[str, object]]:
    from git_ckpt.cli import states
    from git_ckpt.resources import captures

    taken = captures.at_save(ws, entry)
    states.warn(ws, console, taken)
    return captures.described(taken)
