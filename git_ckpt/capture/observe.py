"""One pass over the workspace: works out its state, and stores what is new. It runs inside a transaction.

A pass takes time, so its result may mix older and newer files. settle.py deals with that.
"""

from collections.abc import Iterable, Iterator
from stat import S_IFDIR, S_IFREG

from git_ckpt import paths
from git_ckpt.capture import cached_reads, eviction, git_state, privacy
from git_ckpt.capture.budget import Budget, divert_bulk, weight
from git_ckpt.capture.contents import Contents
from git_ckpt.capture.hints import Hints, Written
from git_ckpt.capture.walk import Evidence, Walk, look_beyond, watched_item
from git_ckpt.config.loader import Config
from git_ckpt.errors import DamageError
from git_ckpt.git import rules
from git_ckpt.git.head import read_operation
from git_ckpt.scan.table import STAT, Listing
from git_ckpt.scope import included
from git_ckpt.scope.tiers import Classifier, exists
from git_ckpt.store.items import DIRECTORY, FILE, PASSING, PLAIN, Item, Reason, Tier
from git_ckpt.store.manifest import EMPTY, Manifests, Node, as_root
from git_ckpt.store.state import State
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


def observe(
    ws: Workspace,
    previous: State | None,
    hints: Hints,
    evidence: Evidence,
    *,
    start_over: bool = False,
    is_repeat: bool = False,
) -> State:
    """Returns a state with nothing unsettled, and adds to `evidence` whatever seems to have changed meanwhile.

    `previous` is the last state that was seen. With `start_over`, nothing stored for it is relied on. A repeat
    does not try again to store what the pass before had no room or time for. Nor does it make room in the vault:
    that would delete what the pass before has stored, which no checkpoint refers to yet.
    """
    head, operation = cached_reads.read_head(ws.repo, ws.store), read_operation(ws.repo)
    staged = cached_reads.read_index(ws.worktree, ws.store.vault, ws.journal, None if start_over else previous)
    known_git = previous.git if previous and not start_over else None
    is_thorough = not (hints.is_complete or hints.watcher or is_repeat)
    git = git_state.capture(ws.worktree, ws.store, ws.journal, known_git, thorough=is_thorough)
    base = previous.manifest if previous and not start_over else EMPTY
    restaged = set()
    if previous and not start_over and staged != previous.staged:
        restaged = ws.worktree.index.changed_paths(previous.staged.load(ws.store.vault), staged.load(ws.store.vault))
        if restaged and ws.repo.composes_names:
            restaged |= {ws.store.manifests.spelling_of(base, path) for path in restaged}

    rules_changed = cached_reads.rules_changed(ws)
    classifier = Classifier(ws.worktree, ws.store, ws.config, staged, restaged)
    written = () if start_over else hints.written
    known, base = base, ws.store.manifests.patch(base, {each.path: each.item for each in written})
    walk = Walk(ws.worktree, ws.store, ws.config, classifier, base, evidence)
    ws.worktree.table.now = evidence.since
    table_was_valid = _align_table(ws.worktree, ws.store.manifests, walk, known)
    for each in written:
        for path in (each.path, *vouch(ws.worktree, ws.store.manifests, each)):
            walk.reread(path)
        if not classifier.is_uniform(each.path):
            walk.retier_below(each.path)
    is_full = not (hints.is_complete and table_was_valid)
    for path in (*hints.paths, *(previous.unsettled if previous else ())):
        walk.reread(path)
    # An unsettled directory stands for all that is below it.
    for directory in [b""] if rules_changed else (*hints.trees, *(previous.unsettled if previous else ())):
        walk.retier_below(directory)
    for path in restaged.union(*map(paths.ancestors, restaged)):
        walk.retier(path)
    for path in restaged:  # where a sparse checkout leaves a rule file out, git reads it from the index
        if paths.split(path)[1] in rules.RULE_FILES and not exists(ws.worktree.root_fd, path):
            walk.retier_below(paths.parent(path))
    retries_demoted = is_full and not is_repeat
    if retries_demoted:
        for path in _worth_retrying(ws.store.manifests, ws.config, base):
            walk.retier(path)
    included_roots = hints.included
    if included_roots is None:
        included_roots = included.roots(ws.repo, ws.config, previous.included if previous else ())
    look_beyond(ws.worktree, ws.store.manifests, ws.journal, walk, base, included_roots)
    walk.run(full=is_full, before_listing=hints.watcher.watch if hints.watcher else None)

    edits = walk.edits
    if walk.unread:
        contents = _store(ws, walk, base, classifier, staged.tree, may_make_room=not is_repeat)
        edits.update(contents.items)
        evidence.changed |= contents.changed
        # The table has the stats that these had when they were listed, and the manifest has what was read later.
        ws.worktree.table.suspects |= contents.changed
    manifest = ws.store.manifests.patch(base, edits)
    privacy.catch_up(ws.store, ws.journal, previous)
    index = privacy.Staged(staged.tree, restaged)
    manifest = privacy.withhold_copies(ws.worktree, ws.store, ws.journal, walk, base, manifest, index)
    ws.worktree.table.manifest = manifest

    repositories = {paths.parent(path) for path in edits if path.endswith(b"/.git")}
    repositories.update(previous.nested if previous else ())
    nested = [root for root in sorted(repositories) if ws.store.manifests.lookup(manifest, root + b"/.git")]
    nested_heads = cached_reads.nested_heads(ws.repo, ws.journal, nested)
    state = State(manifest, head, staged, operation, nested_heads, frozenset(), included_roots, git)
    # A root that has just shrunk below its budget is only now known to have.
    if retries_demoted and (shrunk := {*_worth_retrying(ws.store.manifests, ws.config, manifest)} - edits.keys()):
        only_shrunk = hints._replace(is_complete=True, paths=shrunk, trees=(), written=())
        return observe(ws, state, only_shrunk, evidence, is_repeat=True)
    return state


def _align_table(worktree: Worktree, manifests: Manifests, walk: Walk, base: bytes) -> bool:
    """Has the walk read again each path in which the table's manifest differs from `base`.

    Returns False if the table is of no use, and the whole workspace must be read.
    """
    table = worktree.table
    suspects, table.suspects = table.suspects, set()
    try:
        if table.manifest is not None and base != EMPTY:
            for path, old, new in manifests.diff(table.manifest, base):
                if not (old and new and old.is_directory and old.with_node(new.hash) == new):
                    suspects.add(path)
            for path in suspects:
                walk.reread(path)
            return True
    except DamageError:  # the table's manifest has expired
        pass
    table.forget(b"")
    walk.look_in(b"")
    return False


def _worth_retrying(manifests: Manifests, config: Config, base: bytes) -> Iterable[bytes]:
    """The paths that are only watched for a reason which may have passed, such as a full disk."""
    most = config["scope.max_size"]

    def enter(_: bytes, item: Item) -> bool:
        return manifests.totals(item).passing > 0 and not (item.tier == Tier.VAULT and weight(manifests, item) > most)

    if manifests.totals(as_root(base)).passing:
        for path, item in manifests.walk(base, enter):
            if item.reason in PASSING and item.size <= most:
                yield path


def _store(
    ws: Workspace, walk: Walk, base: bytes, classifier: Classifier, index_tree: str, *, may_make_room: bool
) -> Contents:
    divert_bulk(ws.store.objects, ws.config, walk, index_tree)
    budget = Budget(ws.store, ws.config, walk, base, classifier.capture)
    admitted = []
    for file in walk.unread:
        if budget.is_over(file):
            walk.edits[file.path] = watched_item(file.stat, Reason.OVER_BUDGET)
        else:
            admitted.append(file)
    admitted.sort(key=budget.priority)

    wanted = sum(budget.need(file) for file in admitted if file.reason != PLAIN)
    is_short = wanted > max(budget.room, 0) or budget.is_overdrawn  # sources are stored whatever room there is
    if may_make_room and is_short and not ws.store.is_preview:
        eviction.make_room(ws.store, ws.journal, wanted - budget.room)
        budget.measure()
    contents = Contents(ws.worktree, ws.store, budget, index_tree)
    contents.store(admitted)
    return contents


def vouch(worktree: Worktree, manifests: Manifests, written: Written) -> list[bytes]:
    """Fills the stat table for a directory that was just written. Returns the paths that may differ from its item."""
    nodes, pending = {}, [(written.path, written.item.hash)]
    while pending:
        directory, manifest = pending.pop()
        nodes[directory] = node = manifests.node(manifest)
        pending += [(paths.join(directory, name), item.hash) for name, item in node.directories()]
    now, worktree.table.now = worktree.table.now, written.finished  # so whatever has changed since then is racy
    listings = worktree.table.scan(nodes.keys())
    worktree.table.now = now
    doubtful = [listing.directory for listing in listings if listing.error]
    for listing in listings:
        doubtful += (paths.join(listing.directory, name) for name in _doubtful(listing, nodes[listing.directory]))
    return doubtful


def _doubtful(listing: Listing, node: Node) -> Iterator[bytes]:
    """The names whose stats do not prove their items. That includes links and large files, which were not read back."""
    seen = dict(zip(listing.names, STAT.iter_unpack(listing.stats), strict=True))
    for name, (kind, reason, mode, size, mtime, _, _) in node.items():
        _, seen_size, seen_mtime, _, seen_mode, is_racy = seen.pop(name, (0, 0, 0, 0, 0, 0))
        if kind == FILE:
            is_same = seen_mode == S_IFREG | mode and seen_size == size <= LARGE and not is_racy
            if not (is_same and (seen_mtime == mtime or reason == PLAIN)):
                yield name
        elif kind != DIRECTORY or seen_mode != S_IFDIR | mode:
            yield name
    yield from seen
