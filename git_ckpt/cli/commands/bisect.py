"""`bisect`."""

from argparse import REMAINDER, Namespace
from collections.abc import Iterator

from git_ckpt import api
from git_ckpt.cli import child, context
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.report import show_gaps
from git_ckpt.cli.words import SOURCE_STYLES, ago, count, fold, shorten

_OUTCOME_STYLES = {"good": "green", "bad": "red", "skip": "yellow"}
_MOST_CANDIDATES = 20


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [--good CKPT] [--bad CKPT] -- CMD..."
    parser.add_argument("--good", metavar="CKPT", help="where CMD passes; by default, one is looked for")
    parser.add_argument("--bad", metavar="CKPT", help="where it fails; by default, the workspace as it is")
    parser.add_argument(
        "words", nargs=REMAINDER, metavar="CMD", help="exits with 0 if good, 125 to skip, 128 or more to stop"
    )


def run(args: Namespace, console: Console) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words

    def show_trial(trial: api.Trial) -> None:
        if not console.is_quiet:
            outcome = console.paint(trial.outcome, _OUTCOME_STYLES[trial.outcome], 2)
            console.write(f"{trial.checkpoint}: {outcome} ({trial.reason or f'exit {trial.exit}'})\n", 2)

    with context.open_workspace(console) as workspace, child.unwinding_on_signals():
        found = workspace.bisect(words, good=args.good, bad=args.bad, on_trial=show_trial)
    if args.json:
        console.json(found)
    console.say("", *_finding(console, found))
    show_gaps(console, "Not certain, because:" if found.entry else "It cannot be narrowed down:", found.gaps)
    console.say(*_what_next(found))
    return PARTIAL if found.gaps else DONE


def _finding(console: Console, found: api.Bisected) -> Iterator[str]:
    def row(id: int) -> str:
        entry = found.entries[id]
        source = console.paint(
            f"{'prompt' if entry.kind == 'prompt' else entry.source:<8}", SOURCE_STYLES.get(entry.source)
        )
        return f"  {source} #{id} {shorten(escape(entry.title), max(40, console.width - 40))} ({ago(entry.began)})"

    steps = count(found.steps, "step")
    if found.entry:
        yield f"{console.paint(f'#{found.entry} is the first bad entry', 'bold')}, found in {steps}:"
    else:
        yield f"After {steps}: it passes at {found.good} and fails at {found.bad}. Between them:"
    shown = [found.entry] if found.entry else found.candidates
    yield from map(row, [*filter(None, [found.prompt]), *shown[:_MOST_CANDIDATES]])
    if more := shown[_MOST_CANDIDATES:]:
        yield f"  and {len(more):,} more, up to #{more[-1]}"
    if found.paths:
        yield f"  {'changed':<8} {', '.join(fold(found.paths))}"
    if found.unsure:
        yield "Some of these changes may be your own edits, made meanwhile."


def _what_next(found: api.Bisected) -> Iterator[str]:
    if found.entry:
        yield f"To see it:        git ckpt show {found.entry}"
        yield f"To take it back:  git ckpt revert {found.entry}    (-p chooses hunks)"
    elif found.paths and " " not in found.good + found.bad:
        yield f"To see what differs:  git ckpt diff {found.good} {found.bad}"
