"""`effects`, `compensate`, `approve` and `trust`: what commands do beyond the files, and what may run."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any

from git_ckpt.api.base import Base
from git_ckpt.api.children import Child
from git_ckpt.api.entries import Effect, describe_effect, standing_effects, title_of
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.config import authors, loader, trust
from git_ckpt.config.enabling import enabled_since
from git_ckpt.config.settings import ACTORS, SETTINGS
from git_ckpt.errors import CkptError
from git_ckpt.ipc import control
from git_ckpt.journal import entries as stored
from git_ckpt.workspace import Workspace as Core


class StandingEffect(Effect):
    title: str = field(metadata=NOT_IN_JSON)  # of its entry
    began: float = field(metadata=NOT_IN_JSON)


class PredictedEffect(Result):
    kind: str
    reason: str
    rule: str
    gate: dict[str, str]  # what the gate would do, for the shell and for agents


class Explanation(Result):
    effects: list[PredictedEffect]


class Compensation(Result):
    entry: int
    actions: list[str]  # the commands, with secrets masked
    dry_run: bool
    settled: list[Effect]
    effects: list[Effect]  # those that still stand


class HeldCommand(Result):
    entry: int
    command: str
    reason: str
    title: str = field(metadata=NOT_IN_JSON)
    began: float = field(metadata=NOT_IN_JSON)


class HeldSetting(Result):
    """A value that was written during an agent's call, and that is obeyed only once a person has trusted it."""

    path: str
    setting: str


class Trust(Result):
    path: str
    trusted: bool
    settings: list[str]  # those in the file that take effect only with trust
    by_agents: list[HeldSetting]  # those that were held until now, or with `show` still are
    had_trust: bool = field(metadata=NOT_IN_JSON)  # after a revocation: there was some to withdraw
    is_empty: bool = field(metadata=NOT_IN_JSON)


class EffectMethods(Base):
    def effects(self, checkpoint: str | int | None = None) -> list[StandingEffect]:
        """What commands did that no restore takes back: all of it, or since a checkpoint."""
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws:
            since = revisions.resolve(ws, str(checkpoint)).moment(ws.journal) if checkpoint else stored.BEGINNING
            return [_describe_standing(*each) for each in standing_effects(ws.store, ws.journal, since)]

    def coverage(self, checkpoint: str | int) -> str:
        """How many of the commands since a checkpoint were recorded, with their effects: `full`, `some` or `none`."""
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws:
            since = revisions.resolve(ws, str(checkpoint)).moment(ws.journal)
            return ws.journal.coverage(since, enabled_since(ws.repo))

    def explain_effects(self, line: str) -> Explanation:
        """Classifies a shell command line, without running it."""
        from git_ckpt import gate

        with self._open(follow_hooks=True) as ws:
            effects = [
                PredictedEffect(
                    kind=finding.kind,
                    reason=gate.describe(ws.config, finding),
                    rule=finding.rule,
                    gate={actor: ws.config.gate(actor, finding.kind) for actor in ACTORS},
                )
                for finding in gate.classify(ws, line, self.directory, os.environ.get("PATH")).findings
            ]
        return Explanation(effects=effects)

    def compensate(
        self,
        entry: str | int,
        *,
        done: bool = False,
        dry_run: bool = False,
        on_action: Callable[[str], None] | None = None,
    ) -> Compensation:
        """Takes an entry's effects back with their configured commands. `on_action` is told of each before it runs.

        With `done`, nothing runs: it records that you have dealt with the effects yourself.
        """
        from git_ckpt.effects import compensation
        from git_ckpt.journal.redact import redact
        from git_ckpt.restore import revisions

        with self._open(lenient=done, follow_hooks=True) as ws:
            cause = revisions.entry_named(ws.journal, str(entry))
            effects = compensation.standing(ws.journal, cause)
            actions = {} if done else compensation.actions(ws.config, effects)
            settled = effects if done else [effect for each in actions.values() for effect in each]
            left = [effect for effect in effects if effect not in settled]
            if not settled:
                raise CkptError(f"no compensating action is configured for entry {cause.id}", *_ways_out(cause, left))
            masked = {action: redact(action, ws.config["journal.redact"]) for action in actions}
            for action, its_effects in actions.items():
                if on_action:
                    on_action(masked[action])
                if not dry_run:
                    self._run_compensation(ws, cause, action, masked[action], its_effects)
            if done and not dry_run:
                _record_as_done(ws, cause, effects)
        if left:
            self._warn(f"this still stands: {'; '.join(effect.reason for effect in left)}", *_ways_out(cause, left))
        return Compensation(
            entry=cause.id,
            actions=list(masked.values()),
            dry_run=dry_run,
            settled=[describe_effect(effect, cause) for effect in settled],
            effects=[describe_effect(effect, cause) for effect in left],
        )

    def _run_compensation(
        self, ws: Core, cause: stored.Entry, action: str, masked: str, effects: Sequence[stored.Effect]
    ) -> None:
        from git_ckpt.capture import recording
        from git_ckpt.capture.publish import publish
        from git_ckpt.effects import compensation

        entry = stored.CommandEntry(command=masked, directory=".", compensates=cause.id)
        with ws.store.transaction(durable=True):
            entry = recording.begin(ws, entry, os.getpid())
        # The action is told the commit of the checkpoint before the effect, so that commit has to exist.
        publish(ws.repo, ws.store, ws.journal)
        environment = compensation.environment(ws.repo, ws.journal, cause, effects[0])
        status = self._run_child(Child(["/bin/sh", "-c", action], ws.repo.root, environment)).status
        if status == 0:  # before the checkpoint, whose failure must not invite running the action twice
            compensation.settle(ws.store, ws.journal, effects, entry, has_acted=True)
        ws.is_lenient = True  # the action may have broken the settings
        recording.end(ws, entry, status)
        publish(ws.repo, ws.store, ws.journal)
        if status:
            raise CkptError(
                f"the compensating action exited with {status}, so the effect of entry {cause.id} still stands",
                f"if you deal with it yourself: git ckpt compensate {cause.id} --done",
            )

    def held(self) -> list[HeldCommand]:
        """The commands that are waiting for approval, newest first."""
        from git_ckpt import gate

        with self._open(lenient=True, follow_hooks=True) as ws:
            return [_describe_held(entry) for entry in gate.held(ws.journal)]

    def approve(self, entry: str | int | None = None) -> HeldCommand:
        """Lets a held command, by default the newest, run once. It is refused inside an agent's tool call."""
        from git_ckpt import gate
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws:
            gate.require_person(ws, "approve")
            waiting = gate.held(ws.journal)
            if not (entry or waiting):
                raise CkptError("no command is waiting for approval", "the gate keeps one that it denied for an hour")
            chosen = revisions.entry_named(ws.journal, str(entry)) if entry else waiting[0]
            return _describe_held(gate.approve(ws.worktree, ws.store, ws.journal, chosen))

    def trust(self, *, show: bool = False, revoke: bool = False) -> Trust:
        """Accepts the repository's `.ckpt.toml` as it is now, and the settings that an agent's call wrote.

        `show` changes nothing, and `revoke` withdraws the trust in `.ckpt.toml`.
        """
        from git_ckpt.gate import require_person

        # Warnings about the settings would be about the very file that is being accepted.
        with self._open(lenient=True, mention_settings=False, mention_interrupted=False) as ws:
            path = f"{ws.repo.root}/{loader.COMMITTED}"
            content = b"" if revoke else loader.read(path)  # read once: what is shown is what is accepted
            values = loader.parse(content, path)
            settings = list(_settings_needing_trust(values))
            held = [] if revoke else ws.config.held
            had_trust = False
            if not show:
                require_person(ws, "trust")
                with ws.store.locked(), ws.store.locks.write.held():  # the worktrees share one record
                    if revoke:
                        had_trust = bool(trust.revoke(ws.repo))
                    elif content or held or trust.last_accepted(ws.repo):
                        authors.accept([*held, *authors.guarded_values(values, path, ws.repo.common_dir)])
                        trust.accept(ws.repo, content)  # which also has each daemon read the settings again
                    else:
                        raise CkptError(f"this workspace has no {loader.COMMITTED} to trust, or an empty one")
            control.write_hook_settings(ws.worktree, ws.config)
            is_trusted = trust.is_trusted(ws.repo, content) and not ws.config.held
        by_agents = [
            HeldSetting(path=each.path, setting=line)
            for each in held
            for line in _settings_needing_trust({each.key: each.value})
        ]
        return Trust(
            path=path,
            trusted=is_trusted,
            settings=settings,
            by_agents=by_agents,
            had_trust=had_trust,
            is_empty=not content,
        )


def _describe_standing(effect: stored.Effect, entry: stored.Entry) -> StandingEffect:
    return StandingEffect(**vars(describe_effect(effect, entry)), title=title_of(entry), began=entry.began)


def _describe_held(entry: stored.GatedEntry) -> HeldCommand:
    return HeldCommand(
        entry=entry.id, command=entry.command, reason=entry.gate_reason, title=title_of(entry), began=entry.began
    )


def _ways_out(cause: stored.Entry, effects: Sequence[stored.Effect]) -> list[str]:
    """Hints for effects that have no compensating action."""
    return [
        *(f"name a command for '{each.rule}' or '{each.kind}' under [compensate] in your settings" for each in effects),
        f"if you have dealt with it yourself: git ckpt compensate {cause.id} --done",
    ]


def _record_as_done(ws: Core, cause: stored.Entry, effects: Sequence[stored.Effect]) -> None:
    from git_ckpt.capture import recording
    from git_ckpt.effects import compensation

    note = stored.CommandEntry(source=stored.CKPT, command=f"compensate {cause.id} --done", compensates=cause.id)
    with ws.store.transaction(durable=True):
        compensation.settle(ws.store, ws.journal, effects, recording.moment(ws, note, os.getpid()), has_acted=False)


def _settings_needing_trust(values: Mapping[str, Any]) -> Iterator[str]:
    from git_ckpt.journal.redact import redact

    for key, value in values.items():
        if key == "gate.kinds":
            yield from (f'{key}.{kind}.{actor} = "{mode}"' for (actor, kind), mode in value.items())
        elif key in ("state", "rule"):
            for table in value:
                # Only a URL is masked. In a command, masking could hide part of what is being accepted.
                shown = {name: redact(each) if name == "url" else each for name, each in table.items()}
                yield f"{key} = {json.dumps(shown, ensure_ascii=False)}"
        elif SETTINGS[key].needs_trust:
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
