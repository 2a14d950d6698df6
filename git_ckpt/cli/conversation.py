"""The conversation's part in a restore or a fork."""

import json
from collections.abc import Iterator

from git_ckpt.agents import conversations, rewind
from git_ckpt.agents.rewind import Point, Rewound
from git_ckpt.cli import report
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import shorten
from git_ckpt.errors import CkptError
from git_ckpt.restore import protocol
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.protocol import Aim, Companion
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_MOST_CALL = 2000
_NONE_STORED = "the agent showed no transcript that could be stored, so its conversation cannot be restored"


def restore(
    ws: Workspace,
    console: Console,
    target: Target,
    aim: Aim,
    companion: Companion,
    *,
    only: bool,
    dry_run: bool,
    strict: bool,
) -> int:
    """A restore with `--conversation`, or with `--only-conversation`."""
    point = rewind.locate(ws, target)  # first, so that nothing changes if there is none
    differing: set[bytes] = set()

    def chosen(current: State) -> Goal:
        goal = Goal("restore", target.label, current, target.state, target.time, None, only_own_effects=True)
        goal = goal if only else aim(current)
        differing.clear()
        differing.update(path for path, _, _ in ws.store.manifests.changes(target.state.manifest, goal.state.manifest))
        if point.content is None:
            return goal._replace(gaps=[*goal.gaps, Gap("conversation", None, _NONE_STORED)])
        return goal

    done = protocol.restore(ws, chosen, dry_run=dry_run, strict=strict, companion=companion)
    news = (
        "git ckpt: this conversation was rewound, but these paths were not, and differ from how you last saw them: "
        f"{conversations.listed(differing)}."
    )
    try:
        rewound = rewind.fork(ws, point, news=news if differing else "", dry_run=dry_run)
    except OSError as error:
        hint = "the files were restored; try again with --only-conversation, or go back with 'git ckpt undo'"
        raise CkptError(f"cannot fork the conversation: {error}", *[hint] * (not only)) from None
    if only and done.is_exact and not console.wants_json:
        console.say("The files are left as they are.", *lines(point, rewound))
        return DONE
    status = report.show(console, done, conversation=rewound._asdict())
    console.say("", *lines(point, rewound))
    return status


def lines(point: Point, rewound: Rewound) -> Iterator[str]:
    agent = escape(rewound.agent)
    if point.content is None:
        yield f"There is no transcript of {agent}'s conversation to resume."
    elif rewound.transcript is None:
        yield f"Would fork {agent}'s conversation {escape(rewound.original)}."
    elif rewound.resume:
        yield f"Forked {agent}'s conversation; the original is untouched."
        yield f"  resume   {escape(rewound.resume)}"
    else:
        yield f"{agent} cannot resume a fork, so this is a copy of the conversation as it was:"
        yield f"  copy     {escape(rewound.transcript)}"
    for position, line in enumerate((rewound.prompt or "").splitlines()):
        yield f"  {'' if position else 'prompt':<8} {escape(line)}"
    if call := rewound.pending_call:
        given = json.dumps(call["input"], ensure_ascii=False)
        yield f"  pending  {escape(call['tool'])} {escape(shorten(given, _MOST_CALL))}"
