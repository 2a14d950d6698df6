"""`bisect`: finds the entry that made a command fail."""

import os
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.api.base import Core
from git_ckpt.api.children import Child
from git_ckpt.api.entries import EntrySummary, Gap, describe_gaps, summarize_entry
from git_ckpt.api.forks import ForkMethods
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import DESTRUCTIVE, CommandEntry, PromptEntry
from git_ckpt.paths import as_text

if TYPE_CHECKING:
    from git_ckpt.forks.moving import MovingFork
    from git_ckpt.restore import report
    from git_ckpt.restore.revisions import Target
    from git_ckpt.store.state import State

_NOT_FOUND = 127


class Trial(Result):
    checkpoint: str  # its name, such as `12`; or `during 12` for one that has none
    outcome: str  # good, bad or skip
    exit: int | None  # None if the command was not run
    reason: str | None  # why it was not


class Bisected(Result):
    verdict: str  # exact or partial
    entry: int | None  # None if it could not be narrowed down to one
    candidates: list[int]  # every entry that may be the one, oldest first
    unsure: bool  # some of the changes may be a person's own edits
    prompt: int | None  # the prompt whose turn has all the candidates
    good: str  # the last checkpoint at which the command passed
    bad: str  # the first at which it failed
    paths: list[str]  # that differ between the two
    steps: int  # how many times the command was run
    trials: list[Trial]
    gaps: list[Gap]
    entries: dict[int, EntrySummary] = field(metadata=NOT_IN_JSON)  # all that the other fields refer to


OnTrial = Callable[[Trial], None]


class _Run(NamedTuple):
    status: int | None
    why_not: str | None = None  # if the command was not run
    lacked: Sequence["report.Gap"] = ()  # what the checkpoint has and the fork did not


class BisectingMethods(ForkMethods):
    def bisect(
        self,
        command: Sequence[str],
        *,
        good: str | int | None = None,
        bad: str | int | None = None,
        on_trial: OnTrial | None = None,
    ) -> Bisected:
        """Runs a program at several checkpoints, in a throwaway fork, to find the entry that made it fail.

        Exit 0 is good, 125 skips a checkpoint, 128 or more stops the search, and any other is bad. By default `bad` is
        the workspace as it is, and a good checkpoint is looked for. Both ends are tested. `on_trial` is told of each.
        """
        from git_ckpt.forks import bisect, moving

        if isinstance(command, str):
            raise UsageError("a command is a list of words", "for a shell line, use ['sh', '-c', LINE]")
        if not command:
            raise UsageError("no command to run", "usage: git ckpt bisect [--good CKPT] [--bad CKPT] -- CMD...")
        with self._open() as ws:
            timeline, last = _timeline(ws, good, bad)
            self._pass_gate(ws, command)
            self._clear_abandoned_forks(ws)
            with moving.moving_fork(ws, last) as fork:
                tester = _Tester(ws, timeline, partial(self._run_at, ws, fork, command), on_trial or (lambda _: None))
                if tester.judge(len(timeline) - 1, None) != bisect.BAD:
                    raise tester.wrong_end("--bad", "name one at which it fails with --bad")
                search = bisect.Search(len(timeline) - 1, tester.judge)
                if good is not None and search.try_at(0, (len(timeline) - 2).bit_length()) != bisect.GOOD:
                    raise tester.wrong_end("--good", "name an earlier one, or leave --good out to have one looked for")
                start = search.find_good() if good is None else 0
                if start is None:
                    raise tester.nothing_passed()
                return tester.conclusion(*search.narrow(start))

    def _run_at(self, ws: Core, fork: "MovingFork", words: Sequence[str], state: "State", announcement: str) -> _Run:
        from git_ckpt.capture import recording
        from git_ckpt.forks import setup

        gaps = fork.move_to(state)
        if ws.config["fork.setup"] and setup.needs_setup(gaps):
            failure, gaps = self._run_setup(ws, fork.ws, gaps)
            if failure:
                return _Run(None, f"fork.setup failed with exit {failure}")
        directory = os.path.normpath(f"{fork.ws.repo.root}/{recording.directory_in(ws.repo, self.directory)}")
        try:
            os.makedirs(directory, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            return _Run(None, "a file is in the place of the current directory")
        variables = setup.environment(ws, fork.ws, directory)
        variables.pop("PYTHONPYCACHEPREFIX", None)  # bytecode outside the fork would outlive its source
        words = setup.command(ws, fork.ws, words)
        ended = self._run_child(Child(words, directory, variables, announcement=announcement))
        if ended.interrupted_by:
            raise KeyboardInterrupt
        return _Run(ended.status, lacked=gaps)

    def _pass_gate(self, ws: Core, words: Sequence[str]) -> None:
        """The gate is asked once for all the runs. Only an approval, or an effect beyond the fork, gets an entry."""
        from git_ckpt.api import gating
        from git_ckpt.capture import recording
        from git_ckpt.journal.redact import redact_words

        entry = CommandEntry(
            command=redact_words(words, ws.config["journal.redact"]),
            directory=recording.directory_in(ws.repo, self.directory),
            isolated=True,
        )
        verdict = gating.decide(ws, self._ask, words, entry)
        effects = [each for each in verdict.effects if each.kind not in (DESTRUCTIVE, "watched")]
        if effects or verdict.decision:
            recording.end(ws, gating.open_entry(ws, verdict._replace(effects=effects), entry), None)


def _timeline(ws: Core, good: str | int | None, bad: str | int | None) -> tuple[list[Checkpoint], "Target"]:
    """The checkpoints that are still there, from the good end or the oldest to the bad end. Also the bad end."""
    from git_ckpt.capture import checkpoint
    from git_ckpt.restore import revisions
    from git_ckpt.store.database import INTENT

    def named(name: str | int) -> tuple[Checkpoint, "Target"]:
        target = revisions.resolve(ws, str(name))
        if not (target.checkpoint and target.checkpoint.state and target.checkpoint.workspace == ws.journal.workspace):
            raise CkptError(f"checkpoint {target.label} is not in this workspace's journal, so it cannot be an end")
        return target.checkpoint, target

    first = None if good is None else named(good)[0]
    if bad is not None:
        last, target = named(bad)
    elif ws.journal.facts.get(INTENT):
        raise CkptError("the workspace is in the middle of a restore", "finish that, or name a checkpoint with --bad")
    else:
        last = checkpoint.take(ws)
        target = revisions.Target("the workspace", ws.store.state(last), last.time, last)
    if first and first.id >= last.id:
        raise CkptError(
            f"--good must come before the bad end, and {good} does not come before {target.label}",
            "to find what mended something, have the command fail where it works: sh -c '! CMD'",
        )
    every = ws.journal.checkpoints.between(first.id if first else 0, last.id)
    timeline = [each for each in every if each.state and each.workspace == ws.journal.workspace]
    if len(timeline) < 2:
        raise CkptError(f"there is no checkpoint before {target.label}", "'git ckpt log' shows what was recorded")
    return timeline, target


class _Tester:
    """Runs the command at positions of the timeline, and keeps what it learns."""

    def __init__(
        self, ws: Core, timeline: Sequence[Checkpoint], run_at: Callable[["State", str], _Run], on_trial: OnTrial
    ) -> None:
        self._ws = ws
        self._run_at = run_at
        self._timeline = timeline
        self._on_trial = on_trial
        self._names = ws.journal.checkpoint_names()
        self._trials: dict[int, Trial] = {}  # by position, in the order of trying
        self._tested: dict[int, tuple[State, list[report.Gap]]] = {}  # the state, and what the fork lacked of it

    def _name(self, position: int) -> str:
        id = self._timeline[position].id
        changes = next(self._ws.journal.changes.at(id), None)
        return self._names.get(id) or (f"during {changes.entry}" if changes else "between entries")

    def judge(self, position: int, left: int | None) -> str:
        from git_ckpt.forks import bisect

        name = self._name(position)
        status, reason, _ = self._try(position, f"Testing {name}" + (f" (about {left} more after it)" if left else ""))
        outcome = bisect.SKIP if status is None else bisect.outcome_of(status)
        if outcome is None:
            raise CkptError(f"the command exited with {status} at {name}, which stops a bisect", *self._so_far())
        self._trials[position] = Trial(checkpoint=name, outcome=outcome, exit=status, reason=reason)
        self._on_trial(self._trials[position])
        return outcome

    def _try(self, position: int, announcement: str) -> _Run:
        from git_ckpt.forks import bisect
        from git_ckpt.restore import revisions

        ws = self._ws
        checkpoint = ws.journal.checkpoints.get(self._timeline[position].id)  # a gc may have run meanwhile
        if checkpoint is None or revisions.is_gone(ws.store.objects, checkpoint):
            return _Run(None, "the checkpoint is gone")
        state = ws.store.state(checkpoint)
        doubts = bisect.unsettled_gaps(state)
        if doubts and 0 < position < len(self._timeline) - 1:  # an end is tested even so, and has them as gaps
            return _Run(None, "files changed while the checkpoint was being taken")
        ran = self._run_at(state, announcement)
        self._tested[position] = state, [*doubts, *ran.lacked]
        return ran

    def _so_far(self) -> list[str]:
        good = max((at for at, trial in self._trials.items() if trial.outcome == "good"), default=None)
        if good is None:
            return []
        bad = min(at for at, trial in self._trials.items() if trial.outcome == "bad" and at > good)
        return [f"so far it passed at {self._name(good)}, and failed at {self._name(bad)}"]

    def wrong_end(self, option: str, advice: str) -> CkptError:
        position, trial = next(reversed(self._trials.items()))
        place = f"at the {option.removeprefix('--')} end, {trial.checkpoint}"
        if trial.outcome == "skip":
            why = trial.reason or "the command exited with 125"
            return CkptError(f"cannot test {place}: {why}", f"name another checkpoint with {option}")
        verb = "passes" if trial.outcome == "good" else "already fails"
        return CkptError(f"the command {verb} {place}", advice, *self._possible_causes(position))

    def nothing_passed(self) -> CkptError:
        return CkptError(
            f"the command passes at none of the {len(self._trials)} checkpoints that were tried, "
            f"of {len(self._timeline):,} back to {self._name(0)}",
            "name one at which it passed with --good",
            *self._possible_causes(len(self._timeline) - 1),
        )

    def _possible_causes(self, position: int) -> list[str]:
        causes = [f"the fork lacks '{gap.path}': {gap.reason}" for gap in describe_gaps(self._tested[position][1])[:3]]
        if any(trial.exit == _NOT_FOUND for trial in self._trials.values()):
            causes.append("a script that is newer than a checkpoint is not in the fork; give its absolute path")
        return causes

    def conclusion(self, good: int, bad: int) -> Bisected:
        from git_ckpt.forks import bisect
        from git_ckpt.restore import report
        from git_ckpt.scope import included

        journal, manifests = self._ws.journal, self._ws.store.manifests
        (before, lacked_before), (after, lacked_after) = self._tested[good], self._tested[bad]
        found = bisect.suspects(journal, self._timeline[good], self._timeline[bad], skipped=bad - good - 1)
        gaps = [*found.gaps, *{(gap.kind, gap.path): gap for gap in (*lacked_before, *lacked_after)}.values()]
        changes = manifests.changes(*(included.without(manifests, each).manifest for each in (before, after)))
        if not changes and (before.head.commit, before.staged) == (after.head.commit, after.staged):
            why = "the fork was the same at both checkpoints, so the command is flaky or depends on something else"
            gaps.append(report.Gap("flaky", None, why))
            found = found._replace(culprit=None)
        turns = {entry.turn for entry in ([found.culprit] if found.culprit else found.entries)}
        prompt = journal.get(turns.pop()) if len(turns) == 1 else None
        prompts = [prompt] if isinstance(prompt, PromptEntry) else []
        return Bisected(
            verdict="partial" if gaps else "exact",
            entry=found.culprit.id if found.culprit else None,
            candidates=[entry.id for entry in found.entries],
            unsure=found.is_unsure,
            prompt=prompts[0].id if prompts else None,
            good=self._name(good),
            bad=self._name(bad),
            paths=[as_text(path) for path, _, _ in changes],
            steps=sum(trial.exit is not None for trial in self._trials.values()),
            trials=list(self._trials.values()),
            gaps=describe_gaps(gaps),
            entries={entry.id: summarize_entry(entry) for entry in (*found.entries, *prompts)},
        )
