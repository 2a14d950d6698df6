"""`save`, `list`, `drop` and `scope`: keeping checkpoints, and saying what they cover."""

import builtins
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base, Core, Path, present_state
from git_ckpt.api.entries import Effect, describe_effect, standing_effects
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.api.spare_status import SpareStatus, describe_spare
from git_ckpt.config.settings import KINDS
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import BEGINNING, Capture
from git_ckpt.paths import as_text
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import as_root
from git_ckpt.store.state import State

if TYPE_CHECKING:
    from git_ckpt.scope import survey

TIERS = ("git", "vault", "watched", "skipped")  # by `Tier`


class Saved(Result):
    id: int | None  # its entry
    name: str | None
    ref: str
    commit: str
    time: float
    message: str


class Covered(Result):
    """A path, with everything of the same tier below it."""

    path: str
    tier: str
    reason: str
    files: int
    bytes: int
    directory: bool = field(metadata=NOT_IN_JSON)


class Root(Covered):
    """The same, as `scope` lists it."""

    directory: bool = field()


class Contents(Result):
    """What a checkpoint holds, and what it does not."""

    files_in_git: int
    files_in_vault: int
    bytes_in_vault: int
    not_stored: list[Covered]
    unsettled: list[str]  # the files that kept changing while they were read
    head: str  # in words


class CapturedState(Result):
    """One `[[state]]`, such as a database."""

    name: str
    stored: bool
    reason: str


class NewSave(Saved):
    not_stored: list[Covered]
    unsettled: list[str]
    states: list[CapturedState]
    contents: Contents = field(metadata=NOT_IN_JSON)


class SavedEntry(Result):
    ref: str
    contents: Contents


class Dropped(Result):
    dropped: str  # its name
    id: int | None
    ref: str | None
    commit: str | None


class TierScope(Result):
    files: int
    bytes: int
    roots: list[Root]


class PathScope(Result):
    path: str
    tier: str  # or `absent`
    reason: str


class Scope(Result):
    tiers: dict[str, TierScope]
    paths: list[PathScope]
    unsettled: list[str]
    head: str
    git_state: bool  # it holds all git state, and not only HEAD and the index
    not_covered: list[str]
    states: list[CapturedState]
    disk: dict[str, int]
    spare: SpareStatus
    effects: list[Effect]
    checkpoint: str | None = field(metadata=NOT_IN_JSON)


class SavingMethods(Base):
    def save(self, name: str | None = None, message: str = "", *, force: bool = False) -> NewSave:
        """Saves the whole workspace. With `force`, it replaces a checkpoint of the same name."""
        with self._open() as ws:
            with ws.worktree.scanning_ahead(self._early_scan):
                from git_ckpt.capture import recording

                saved = recording.save(ws, name, message, force=force)
                contents = describe_contents(ws, ws.store.state(ws.journal.checkpoints.newest()))
                states = self._capture_states(ws, saved.id) if saved.id and ws.config["state"] else []
                self._point_out_exposed_content(ws)
            self._collect_garbage_if_due(ws)
        return NewSave(
            **saved._asdict(),
            not_stored=contents.not_stored,
            unsettled=contents.unsettled,
            states=states,
            contents=contents,
        )

    def _point_out_exposed_content(self, ws: Core) -> None:
        """Only once after a file has become ignored. `status` goes on saying it."""
        from git_ckpt.capture.privacy import NEWLY_IGNORED

        if ws.journal.facts.get(NEWLY_IGNORED):
            from git_ckpt.maintenance import exposure

            if exposed := exposure.exposed_paths(ws.store, ws.journal):
                command = exposure.purge_command(exposed, ws.repo.root)
                self._warn(exposure.describe(exposed), f"to remove it from every checkpoint: {command}")
            ws.journal.facts.set(NEWLY_IGNORED, None)

    def _capture_states(self, ws: Core, entry: int) -> builtins.list[CapturedState]:
        from git_ckpt.resources import captures

        taken = captures.at_save(ws, entry)
        for problem in state_problems(ws, taken):
            self._warn(problem)
        return _describe_states(taken)

    def save_entry(self, entry: int, name: str, *, dry_run: bool = False) -> SavedEntry:
        """Saves the checkpoint after an earlier entry under a name, so that it never expires."""
        from git_ckpt.capture import recording
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws, ws.store.locked():
            found = revisions.entry_named(ws.journal, str(entry))
            state, ref = revisions.of_entry(ws, found, before=False).state, ws.journal.saved_prefix + name
            recording.check_name(name)
            if ws.store.objects.commit(ref):
                raise CkptError(f"a checkpoint named '{name}' already exists", "choose another name")
            if not dry_run:
                # An entry has one commit of its own, so a second name points at the same one.
                if found.commit and found.commit in ws.store.refs.list(ws.journal.saved_prefix).values():
                    ws.store.refs.update([(ref, found.commit)])
                else:
                    recording.label(ws, found, name)
            return SavedEntry(ref=ref, contents=describe_contents(ws, state))

    def list(self) -> builtins.list[Saved]:
        """The saved checkpoints, newest first."""
        from git_ckpt.capture import recording

        with self._open(lenient=True, follow_hooks=True) as ws:
            return [Saved(**each._asdict()) for each in recording.list_saved(ws.store, ws.journal)]

    def list_fetched(self) -> builtins.list[str]:
        """The names of the checkpoints that came from remotes."""
        from git_ckpt.restore import fetched

        with self._open(lenient=True, follow_hooks=True) as ws:
            return [*fetched.names(ws.store.refs)]

    def drop(self, checkpoint: str | int) -> Dropped:
        """Forgets a saved checkpoint, or that of an entry."""
        from git_ckpt.maintenance import gc
        from git_ckpt.restore import revisions

        with self._open() as ws, ws.store.locked():
            target = revisions.resolve(ws, str(checkpoint))
            gc.drop(ws.repo, ws.store, ws.journal, target)
        entry = target.entry.id if target.entry else None
        return Dropped(dropped=target.label, id=entry, ref=target.ref, commit=target.commit)

    def scope(
        self, checkpoint: str | int | None = None, paths: Sequence[Path] = (), *, measure_disk: bool = True
    ) -> Scope:
        """What a checkpoint covers, by default one taken now, and the tier of each of `paths`."""
        from git_ckpt.resources import captures
        from git_ckpt.restore import revisions
        from git_ckpt.scope import survey

        with self._open(follow_hooks=True) as ws:
            target = revisions.resolve(ws, str(checkpoint)) if checkpoint else None
            disk = survey.disk_use(ws.worktree, ws.store, ws.journal) if measure_disk else {}
            with nullcontext(target.state) if target else present_state(ws) as state:
                tiers = _describe_tiers(ws, state)
                explained = survey.explain(ws.repo, ws.store, ws.config, state, self._pathspec(ws, paths))
            since = target.moment(ws.journal) if target else BEGINNING
            return Scope(
                tiers=tiers,
                paths=[
                    PathScope(path=as_text(path), tier="absent" if tier is None else TIERS[tier], reason=reason)
                    for path, tier, reason in explained
                ],
                unsettled=sorted(map(as_text, state.unsettled)),
                head=state.head.describe(),
                git_state=state.git is not None,
                not_covered=[*survey.NEVER_COVERED],
                states=_describe_states(captures.in_scope(ws.journal, ws.config, since if target else None)),
                disk=disk,
                spare=describe_spare(ws),
                effects=[describe_effect(*each) for each in standing_effects(ws.store, ws.journal, since)],
                checkpoint=target.label if target else None,
            )


def describe_contents(ws: Core, state: State) -> Contents:
    from git_ckpt.scope import survey

    totals = ws.store.manifests.totals(as_root(state.manifest))
    watched = survey.roots(ws.store.manifests, state, Tier.WATCHED)
    return Contents(
        files_in_git=totals.files[Tier.GIT],
        files_in_vault=totals.files[Tier.VAULT],
        bytes_in_vault=totals.sizes[Tier.VAULT],
        not_stored=[_describe_covered(each) for each in watched],
        unsettled=sorted(map(as_text, state.unsettled)),
        head=state.head.describe(),
    )


def _describe_covered(covered: "survey.Covered") -> Covered:
    from git_ckpt.scope.survey import WORDS

    return Covered(
        path=as_text(covered.path),
        tier=TIERS[covered.tier],
        reason=WORDS[covered.reason],
        files=covered.files,
        bytes=covered.size,
        directory=covered.is_directory,
    )


def _describe_tiers(ws: Core, state: State) -> dict[str, TierScope]:
    from git_ckpt.scope import survey

    totals = ws.store.manifests.totals(as_root(state.manifest))
    tiers = {}
    for tier in Tier:
        found = survey.roots(ws.store.manifests, state, tier) if tier != Tier.GIT else []
        roots = [Root(**vars(_describe_covered(each))) for each in found]
        tiers[TIERS[tier]] = TierScope(files=totals.files[tier], bytes=totals.sizes[tier], roots=roots)
    return tiers


def _describe_states(captures: Mapping[str, Capture]) -> list[CapturedState]:
    return [
        CapturedState(
            name=name, stored=bool(each.blob), reason=each.problem or "captured; restore --state puts it back"
        )
        for name, each in captures.items()
    ]


def state_problems(ws: Core, captures: Mapping[str, Capture]) -> list[str]:
    """Warnings about the `[[state]]`s that were just captured: those that failed, and rules that match nothing."""
    if not ws.config["state"]:
        return []
    from git_ckpt.resources.captures import failures, rule_of

    problems = [failure.message for failure in failures(ws.config, captures)]
    for table in ws.config["state"]:
        name = table["name"]
        if unknown := set(rule_of(table)).difference(KINDS, (rule["id"] for rule in ws.config["rule"])):
            from git_ckpt.effects.rulebook import built_in

            problems += [
                f"the rule of state '{name}' has '{word}', which is neither a kind of effect nor a rule's id"
                for word in sorted(
                    unknown.difference(rule["id"] for rule in [*built_in().rules.tables, *built_in().guesses])
                )
            ]
    return problems
