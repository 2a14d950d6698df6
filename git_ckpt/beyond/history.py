"""What the journal knows of one state over time, and so which capture belongs to a checkpoint."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from git_ckpt.beyond.captures import PUT_BACK, Capture, of_entry
from git_ckpt.journal.entries import RESTORE, SAVE, Entry


class Sighting(NamedTuple):
    time: float
    capture: Capture
    is_before_change: bool  # a matching command or a restore of it came next


class History:
    def __init__(self, entries: Sequence[Entry], name: str, identity: str) -> None:
        self._sightings: list[Sighting] = []
        self._commands: set[int] = set()
        for entry in entries:
            before, after = of_entry(entry).get(name), of_entry(entry, PUT_BACK).get(name)
            if before is None or before.identity != identity:
                continue
            if entry.kind not in (SAVE, RESTORE):
                before = before._replace(entry=entry.id)  # an isolated run's was taken under another number
                self._commands.add(entry.id)
            self._sightings.append(Sighting(entry.began, before, entry.id in self._commands or bool(after)))
            if after and after.read_back and entry.ended:
                self._sightings.append(Sighting(entry.ended, after, False))

    def is_same(self, capture: Capture, fingerprint: str) -> bool:
        alike = (each.capture for each in self._sightings if each.capture.fingerprint == capture.fingerprint)
        return bool(fingerprint) and fingerprint in (capture.fingerprint, *(each.read_back for each in alike))

    def changers(self, now: str) -> set[int]:
        """The matching commands after which the state was next seen to differ. Others acted on something else."""
        captures = [*(each.capture for each in self._sightings), Capture(0, fingerprint=now)]
        return {
            before.entry
            for before, after in pairwise(captures)
            if before.entry in self._commands and not before.read_back and before.fingerprint != after.fingerprint
        }

    def at(self, time: float, now: str) -> tuple[Capture | None, bool]:
        """The capture that stands for a moment, and whether there is reason to doubt that it does.

        No matching command ran between a moment and the first capture after it, or that would have its own.
        """
        earlier = [each for each in self._sightings if each.time < time]
        prior, following = earlier[-1] if earlier else None, next(iter(self._sightings[len(earlier) :]), None)
        if following and following.time == time:
            return following.capture, False
        if prior is None:
            return (following.capture, following.capture.entry not in self._commands) if following else (None, False)
        if prior.is_before_change or not prior.capture.fingerprint:
            return following.capture if following else None, False
        has_changed = not self.is_same(prior.capture, following.capture.fingerprint if following else now)
        is_next_better = following and following.capture.entry in self._commands and following.capture.blob
        return following.capture if following and is_next_better else prior.capture, has_changed
