"""Says when an automatic gc is due. Every save asks, and most need not load the gc itself."""

import time

from git_ckpt.capture.retention import DAY
from git_ckpt.config.loader import Config
from git_ckpt.journal.journal import Journal
from git_ckpt.sizes import MIB
from git_ckpt.store.git_tier import MOST_UNPACKED_FILES, MOST_UNPACKED_SIZE, GitCost
from git_ckpt.store.store import Store

LAST_GC = "last_gc"  # a fact of the repository: the time, and the newest checkpoint's id then
USED_AFTER_GC = "used_after_gc"  # another: how much of the budget the last gc left in use

# Fractions of the budget. An automatic gc starts before it is full, so that no hook has to make room.
HIGH_WATER, LOW_WATER = 0.9, 0.8
_LEAST_GROWTH = 0.05
LEAST_GROWTH_BYTES = MIB // 16


def used(store: Store) -> int:
    """The bytes that count against the budget."""
    return store.vault.size() + GitCost.load(store.facts).size


def is_due(store: Store, journal: Journal, config: Config) -> bool:
    return needs_room(store, config) or is_expiry_due(store, journal, config)


def needs_room(store: Store, config: Config) -> bool:
    """Whether there is much to pack, or the budget is nearly used up and a gc might now change that."""
    cost, budget = GitCost.load(store.facts), config["vault.max_size"]
    if cost.unpacked_size >= MOST_UNPACKED_SIZE or cost.unpacked_files >= MOST_UNPACKED_FILES:
        return True
    size = store.vault.size() + cost.size
    if size <= budget * HIGH_WATER:
        return False
    growth = size - (store.facts.get(USED_AFTER_GC) or 0)
    return bool(growth >= max(budget * _LEAST_GROWTH, LEAST_GROWTH_BYTES))


def is_expiry_due(store: Store, journal: Journal, config: Config) -> bool:
    """Once a day, or sooner if a tenth of gc.max_count has been added."""
    if not config["gc.auto"]:
        return False
    oldest = journal.checkpoints.oldest_in_repository()
    if oldest is None:
        return False
    last_time, last_id = store.facts.get(LAST_GC) or (oldest.time, oldest.id)
    added = journal.checkpoints.highest_id() - last_id
    return bool(abs(time.time() - last_time) > DAY or added >= max(config["gc.max_count"] / 10, 10))
