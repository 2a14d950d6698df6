"""What the journal knows of one `[[state]]` over time, and so which capture belongs to a checkpoint."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from git_ckpt.journal.entries import RESTORE, SAVE, Capture, Entry, Moment, RestoreEntry
from git_ckpt.journal.journal import Journal


class _Record(NamedTuple):
    moment: Moment
    capture: Capture
    is_before_change: bool  # a matching command came next, or a restore put the state back


class Match(NamedTuple):
    """The capture that stands for a moment."""

    capture: Capture | None
    is_doubtful: bool = False  # the state may have changed by other means between the two


class History:
    """`is_ours` says whether a capture was taken from this database, and not another under the same name."""

    def __init__(
        self, journal: Journal, entries: Iterable[Entry], name: str, is_ours: Callable[[Capture], bool]
    ) -> None:
        self._records: list[_Record] = []
        self._commands: set[int] = set()
        for entry in entries:
            before = entry.states.get(name)
            is_command = entry.kind not in (SAVE, RESTORE)
            # A command whose database could not be identified may have changed this one.
            if before is None or not (is_ours(before) if before.identity else is_command):
                continue
            if is_command:
                before = before._replace(entry=entry.id)  # an isolated run's capture was taken under another number
                self._commands.add(entry.id)
            after = entry.put_back.get(name) if isinstance(entry, RestoreEntry) else None
            self._records.append(_Record(journal.moment_before(entry), before, is_command or after is not None))
            if after and after.read_back and entry.ended:
                self._records.append(_Record(journal.moment_after(entry), after, False))

    def is_same(self, capture: Capture, fingerprint: str) -> bool:
        """Whether a fingerprint is the capture's own, or one that it had after a restore put it back."""
        alike = (each.capture for each in self._records if each.capture.fingerprint == capture.fingerprint)
        return bool(fingerprint) and fingerprint in (capture.fingerprint, *(each.read_back for each in alike))

    def commands_that_changed_it(self, fingerprint_now: str) -> set[int]:
        """The matching commands after which the state was next seen to differ. Others acted on something else."""
        captures = [each.capture for each in self._records if each.capture.identity]
        return {
            before.entry
            for before, after in pairwise([*captures, Capture(0, fingerprint=fingerprint_now)])
            if before.entry in self._commands and not before.read_back and before.fingerprint != after.fingerprint
        }

    def at(self, moment: Moment, fingerprint_now: str) -> Match:
        """The nearest capture with no matching command between it and the moment.

        The first capture after the moment always qualifies, because each matching command takes one.
        """
        previous = next((each for each in reversed(self._records) if each.moment.order < moment.order), None)
        following = next((each for each in self._records if each.moment.order >= moment.order), None)
        if following and following.moment.order == moment.order:
            return Match(following.capture)
        next_capture = following.capture if following else None
        next_is_before_command = next_capture is not None and next_capture.entry in self._commands
        if previous is None:
            return Match(next_capture, is_doubtful=next_capture is not None and not next_is_before_command)
        if previous.is_before_change or not previous.capture.fingerprint:
            return Match(next_capture)
        has_changed = not self.is_same(previous.capture, next_capture.fingerprint if next_capture else fingerprint_now)
        if next_capture and next_is_before_command and next_capture.blob:
            return Match(next_capture, has_changed)
        return Match(previous.capture, has_changed)
