"""Judges how strong a claim one command has to each change that came while it ran.

The evidence is the command's conduct and when each write came. Writes that follow each other closely are a *burst*.
"""

import os
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from git_ckpt.attribution.conduct import Conduct, Reach
from git_ckpt.attribution.writes import Write
from git_ckpt.paths import is_database

# In seconds.
_AT_ONCE = 0.5  # nobody gets from the terminal to an editor and saves in this time
_BURST_GAP = 0.25
_COMPACT_BURST = 1.0
_SHORT_JOB = 60.0
_START_UP = 3.0  # the longest that a tool takes to begin writing

_MANY = 10  # files; an editor's "save all" writes fewer
_SERIES = 3  # new files
_FEW = 3
_BULK, _SAMPLE = 1000, 200


class Claim(IntEnum):
    """Where several commands ran, the strongest claim wins."""

    NONE = 0
    DOUBTFUL = 1  # it may as well be a person's edit
    POSSIBLE = 2  # the line does not explain it, but there was no time for a person to make it
    LIKELY = 3
    NAMED = 4


class Run(NamedTuple):
    """What is known of the time for which a command ran."""

    began: float
    until: float  # its end, or the present
    has_finished: bool = False  # it ended by itself, at `until`
    was_seen_to_begin: bool = True
    is_left_running: bool = False  # its person has gone on to other things
    may_have_waited: bool = False  # it started only once a person had allowed it, as an agent's call may
    heard_editor: bool = False  # an editor announced a save meanwhile, and so would have announced others


class Judge:
    def __init__(self, conduct: Conduct, run: Run, writes: Sequence[Write]) -> None:
        self._conduct = conduct
        self._run = run
        self._writes = writes
        self._is_brief = run.was_seen_to_begin and run.until - run.began <= _AT_ONCE

    def claim_to_git_state(self, path: bytes) -> Claim:
        conduct = self._conduct
        if path in conduct.targets:
            return Claim.NAMED
        is_in_background = self._run.is_left_running and not self._run.has_finished
        if conduct.only_reads or (is_in_background and not conduct.changes_git):
            return Claim.NONE
        if conduct.changes_git or conduct.runs_editor:
            return Claim.LIKELY
        if conduct.reach >= Reach.UNKNOWN and not conduct.is_endless:
            # It could run git, but so could a person who has left it in one terminal as a server.
            is_short_job = self._run.has_finished and self._run.until - self._run.began <= _SHORT_JOB
            return Claim.LIKELY if is_short_job or self._is_brief or conduct.reach == Reach.ANYTHING else Claim.DOUBTFUL
        if conduct.is_endless:
            return Claim.NONE
        # A file tool may have been given a path in the git directory that its line does not show.
        return Claim.POSSIBLE if self._is_brief else Claim.NONE if conduct.idles else Claim.DOUBTFUL

    def own_and_rest(self) -> tuple[list[bytes], list[Write]]:
        """The paths that are the command's if nothing else was running, and the other writes."""
        conduct = self._conduct
        if self._is_brief and not (conduct.only_reads or conduct.idles):
            return [write.path for write in self._writes], []
        judge, in_question = self, self._writes
        if len(self._writes) > _BULK and conduct.reach >= Reach.UNKNOWN and not conduct.is_endless:
            # Nobody fills new directories with so many files by hand. A sample of them is enough to judge the rest by.
            bulk = [write for write in self._writes if write.is_in_new_directory]
            if len(bulk) > _BULK:
                in_question = [write for write in self._writes if not write.is_in_new_directory]
                judge = Judge(conduct, self._run, [*in_question, *bulk[:: len(bulk) // _SAMPLE]])
        rest = [write for write in in_question if judge.claim(write) <= Claim.DOUBTFUL]
        not_own = set(rest)
        return [write.path for write in self._writes if write not in not_own], rest

    def claim(self, write: Write) -> Claim:
        conduct = self._conduct
        if conduct.only_reads:
            return Claim.NONE
        if write.path in conduct.edited or self._shows_an_editor(write):
            return Claim.DOUBTFUL
        if write.path in conduct.targets:
            return Claim.DOUBTFUL if self._was_written_again(write) else Claim.NAMED
        if conduct.is_endless and self._run.is_left_running and write.is_deletion and is_database(write.path):
            return Claim.NONE  # no server deletes its own database
        if conduct.reach <= Reach.TARGETS:
            return self._claim_to_unnamed(write)
        if write.is_output or (self._is_brief and not conduct.is_endless and not conduct.runs_editor):
            return Claim.LIKELY
        return Claim.LIKELY if write in self._own else Claim.DOUBTFUL

    def _shows_an_editor(self, write: Write) -> bool:
        may_be_person = not self._is_brief or self._conduct.idles
        return may_be_person and not self._conduct.scripts_editor and write.was_saved_by_editor

    def _was_written_again(self, write: Write) -> bool:
        """Whether a target changed well after the line had moved on from it, to a server or a `sleep`."""
        if write.is_deletion or write.is_output or write.path not in self._conduct.early_targets:
            return False
        burst = self._burst_of[write]
        if write in self._opening or len(burst) >= _MANY or (burst is self._bursts[0] and len(burst) > 1):
            return False
        return not (self._run.may_have_waited and burst is self._late_start)

    @cached_property
    def _late_start(self) -> list[Write] | None:
        """The first burst with a target in it, unless something shows that the line started on time."""
        targets = [write for write in self._sources if write.path in self._conduct.early_targets]
        times = (time for write in targets for time in (write.time, write.directory_time))
        if any(abs(time - self._run.began) <= _AT_ONCE for time in times if time):
            return None
        return self._burst_of[targets[0]]

    def _claim_to_unnamed(self, write: Write) -> Claim:
        """For a line that names all that it writes. An alias or a hard link could still take it further."""
        if not self._conduct.idles and (self._is_brief or write in self._opening):
            return Claim.POSSIBLE
        return Claim.NONE if write.is_output else Claim.DOUBTFUL

    # Bursts, of the files that people edit

    @cached_property
    def _sources(self) -> list[Write]:
        return sorted((write for write in self._writes if not write.is_output), key=lambda write: write.time)

    @cached_property
    def _bursts(self) -> list[list[Write]]:
        bursts: list[list[Write]] = []
        for write in self._sources:
            if bursts and write.time - bursts[-1][-1].time <= _BURST_GAP:
                bursts[-1].append(write)
            else:
                bursts.append([write])
        return bursts

    @cached_property
    def _burst_of(self) -> dict[Write, list[Write]]:
        return {write: burst for burst in self._bursts for write in burst}

    def _is_at_start(self, write: Write) -> bool:
        return abs(write.time - self._run.began) <= _AT_ONCE

    @cached_property
    def _opening(self) -> set[Write]:
        """The burst that began with the command."""
        return {write for burst in self._bursts if any(map(self._is_at_start, burst)) for write in burst}

    @cached_property
    def _closing(self) -> set[Write]:
        """The burst that ended with the command, if it ended by itself."""
        if not self._run.has_finished:
            return set()
        last = (burst for burst in self._bursts if abs(burst[-1].time - self._run.until) <= _AT_ONCE)
        return {write for burst in last for write in burst}

    # The unnamed source files that are the command's

    @cached_property
    def _own(self) -> set[Write]:
        reach = self._conduct.reach
        if not self._sources:
            return set()
        if reach == Reach.ANYTHING:
            own = set(self._sources)
        elif reach == Reach.OUTPUTS:
            own = self._own_of_server_or_check()
        else:
            own = self._own_of_unknown_program()
        return own - self._strays()

    def _own_of_server_or_check(self) -> set[Write]:
        """These are not meant to change sources. When they do, it is wholesale, or a report at the end."""
        large = [burst for burst in self._bursts if len(burst) >= _MANY]
        if self._conduct.is_endless:
            return {write for burst in large if self._is_at_start(burst[0]) for write in burst}
        wholesale = {write for burst in large if _span(burst) <= _AT_ONCE for write in burst}
        return wholesale | {write for write in self._closing if write.is_creation and not self._conduct.runs_editor}

    def _own_of_unknown_program(self) -> set[Write]:
        conduct, run = self._conduct, self._run
        is_job = run.has_finished and not conduct.is_endless
        if is_job and run.heard_editor and not conduct.ends_idle:
            return set(self._sources)
        own = self._series()
        if not conduct.begins_idle:
            own |= self._opening
        if not (conduct.ends_idle or conduct.runs_editor):
            own |= self._closing
        for position, burst in enumerate(self._bursts):
            if len(burst) >= _MANY and (is_job or position == 0):
                own.update(burst)
        if conduct.reach == Reach.BURST:
            first = self._bursts[0]
            if len(first) > 1 or (first[0].time - run.began <= _START_UP and not conduct.begins_idle):
                own.update(first)
        if conduct.reach == Reach.SERIES:
            own |= self._prevailing()
        for burst in self._bursts:
            if _span(burst) <= _COMPACT_BURST and any(write in own or write.path in conduct.targets for write in burst):
                own.update(burst)
        if not (conduct.is_endless or conduct.runs_editor or run.is_left_running):
            own |= self._deletions(own)
        return own

    def _series(self) -> set[Write]:
        """New files that are numbered alike, or fill a new directory."""
        created = [write for write in self._sources if write.is_creation]
        sizes = Counter(write.family for write in created)
        families = {family for family, size in sizes.items() if size >= _SERIES}
        if self._conduct.is_endless:
            families &= {write.family for write in created if write.time - self._run.began <= _START_UP}
        return {write for write in created if write.family in families}

    def _prevailing(self) -> set[Write]:
        """For a script that works out its paths: all but a few writes that are unlike the rest."""

        def sort_of(write: Write) -> object:
            return _sort_of(write) if write.is_creation else write.is_deletion

        sizes = Counter(map(sort_of, self._sources))
        has_outputs = len(self._sources) < len(self._writes)  # which would explain the script's loop
        enough = _MANY if has_outputs else min(max(sizes.values()), _FEW + 1)
        return {write for write in self._sources if sizes[sort_of(write)] >= enough}

    def _deletions(self, own: set[Write]) -> set[Write]:
        """Taking a deletion back loses nothing, unless it is half of a rename that may be a person's."""
        doubted = [write for write in self._sources if write.is_creation and write not in own][:_MANY]
        deleted = {write for write in self._sources if write.is_deletion and not any(map(write.is_renamed_to, doubted))}
        return deleted if self._run.has_finished or len(deleted) >= _SERIES else set()

    def _strays(self) -> set[Write]:
        """The few writes that come in the middle of a long run of others, and are unlike those."""
        sizes = Counter(map(_sort_of, self._sources))
        main, size = sizes.most_common(1)[0]
        if size < _MANY:
            return set()
        run = [write for write in self._sources if _sort_of(write) == main]
        suffixes = {_suffix(write) for write in run}

        def is_unlike(write: Write) -> bool:
            if write.is_deletion or sizes[_sort_of(write)] > _FEW:
                return False
            if write.is_modification:
                return not run[0].is_modification or _suffix(write) not in suffixes
            # A known generator makes files of all sorts.
            return self._conduct.reach < Reach.ANYTHING or not run[0].is_creation

        # A command may begin and finish with other work, such as updating an index of what it made.
        first, last = run[0].time + _AT_ONCE, run[-1].time - (_AT_ONCE if self._run.has_finished else 0)
        middle = (write for write in self._sources if first < write.time < last)
        return set(filter(is_unlike, middle))


def _sort_of(write: Write) -> tuple[bytes, bool, bool]:
    """Writes are of one sort if they do the same thing within the same top directory."""
    top, slash, _ = write.path.partition(b"/")
    return top if slash else b"", write.is_creation, write.is_deletion


def _suffix(write: Write) -> bytes:
    return os.path.splitext(write.path)[1]


def _span(burst: Sequence[Write]) -> float:
    return burst[-1].time - burst[0].time
