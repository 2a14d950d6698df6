"""Repeats a pass that something raced, until one is clean. What never holds still is recorded as unsettled."""

import itertools
import time
from contextlib import ExitStack

from git_ckpt import paths
from git_ckpt.capture import races
from git_ckpt.capture.hints import Hints
from git_ckpt.capture.observe import observe
from git_ckpt.capture.races import Raced
from git_ckpt.capture.walk import Evidence
from git_ckpt.capture.watcher import Watcher
from git_ckpt.store import unsettled
from git_ckpt.store.manifest import Manifests, as_root
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

# With more than this to scan or to store again, a repeat would be noticed.
_MANY_FILES = 10_000
_MANY_BYTES = 32 << 20
_LONGEST_TICK = 0.02  # seconds


def settled_state(ws: Workspace, previous: State | None, hints: Hints, *, start_over: bool = False) -> State:
    """The workspace as it was at one moment, except in the paths that the result lists as unsettled."""
    manifests = ws.store.manifests
    watcher, raced = hints.watcher, Raced()
    with ExitStack() as stack:
        for passes in itertools.count(1):
            evidence = Evidence(_moment(ws.worktree, hints))
            state = observe(ws, previous, hints, evidence, start_over=start_over and passes == 1, is_repeat=passes > 1)
            overtaken_at = hints.overtaken_at()
            earlier_raced, raced = raced, _raced(ws, previous, state, evidence, watcher, overtaken_at)
            if overtaken_at is not None:  # a repeat would only see more of what the next command has done
                break
            if previous and earlier_raced:
                raced = races.without_repeats(manifests, previous, earlier_raced, state, raced)
            if not raced or passes >= _most_passes(manifests, state, hints, raced):
                break

            if watcher is None and not all(manifests.lookup(state.manifest, path) for path in raced):
                # Names came or went, and a directory's ctime does not say which. Next time, events will.
                watcher = Watcher(ws.repo.root, ws.worktree.own_dir)
                stack.callback(watcher.close)
            _wait_for_next_tick(ws.worktree)
            previous, hints = state, _hints_for_repeat(ws.worktree, hints, watcher, raced)
    return state._replace(unsettled=unsettled.condensed(manifests, state.manifest, raced)) if raced else state


def _moment(worktree: Worktree, hints: Hints) -> int:
    """The time, on the file system's clock, whose state the pass is to find."""
    began = worktree.scanned_ahead_at() or hints.as_of or worktree.clock()
    return min(began, hints.overtaken_at() or began)


def _raced(
    ws: Workspace,
    previous: State | None,
    state: State,
    evidence: Evidence,
    watcher: Watcher | None,
    overtaken_at: int | None,
) -> Raced:
    worktree, manifests = ws.worktree, ws.store.manifests
    if worktree.clock() < evidence.since:  # the clock stepped back, so a new write may have looked old
        worktree.table.forget(b"")
        return {unsettled.names_in(b""): None}
    began_late = overtaken_at is not None and overtaken_at <= evidence.since + int(_LONGEST_TICK * 1e9)
    # Events go back only to the start of the pass, so they cannot explain what a command did before that.
    activity = watcher.activity() if watcher and not began_late else races.NO_ACTIVITY
    raced = races.that_matter(worktree, manifests, state, races.in_files(worktree, evidence, activity))
    if raced and overtaken_at is None:
        written = [
            path for path in (*evidence.files, *evidence.changed) if path in raced and path not in activity.moved
        ]
        for path in races.logs(worktree, manifests, previous, state, written):
            del raced[path]
    return raced | races.in_git_state(worktree, evidence.since, previous, state, began_late=began_late)


def _most_passes(manifests: Manifests, state: State, hints: Hints, raced: Raced) -> int:
    """Sources are worth more repeats than ignored files, such as the output of a build that may go on for minutes."""
    items = [manifests.nearest(state.manifest, path)[1] for path in raced]
    scans_in_full = not (hints.is_complete or hints.watcher)
    has_many_files = sum(manifests.totals(as_root(state.manifest)).files) > _MANY_FILES
    is_dear = (scans_in_full and has_many_files) or sum(item.size for item in items) > _MANY_BYTES
    if any(item.is_in_git for item in items):
        return 2 if is_dear else 4
    return 1 if is_dear else 2


def _wait_for_next_tick(worktree: Worktree) -> None:
    """So that what has changed until now is older than the next pass. A tick of whole seconds is not waited for."""
    now, patience = worktree.clock(), time.monotonic() + _LONGEST_TICK
    while now % 10**9 and worktree.clock() == now and time.monotonic() < patience:
        time.sleep(0.001)


def _hints_for_repeat(worktree: Worktree, last: Hints, watcher: Watcher | None, raced: Raced) -> Hints:
    """`watcher` is the daemon's, which sees everything, or else one that is to watch only where the race was."""
    if watcher and not last.watcher:
        watcher.watch(sorted({b""}.union(*map(paths.ancestors, raced))))
        watcher.catch_up()
        watcher.start_interval()
    hints = last.watcher.hints(worktree) if last.watcher else Hints(last.is_complete)
    return hints._replace(paths={*hints.paths, *raced}, included=last.included, overtaken_at=last.overtaken_at)
