"""Says when an automatic gc is due. Every save asks, and most need not load the gc itself."""

import time

from git_ckpt.capture.retention import DAY
from git_ckpt.config.loader import Config
from git_ckpt.journal.journal import Journal
from git_ckpt.store.store import Store

LAST_GC = "last_gc"  # a fact of the repository: the time, and the newest checkpoint's id then


def is_due(store: Store, journal: Journal, config: Config) -> bool:
    """Once a day, or sooner if a tenth of gc.max_count has been added."""
    if not config["gc.auto"]:
        return False
    oldest = journal.checkpoints.oldest_in_repository()
    if oldest is None:
        return False
    last_time, last_id = store.facts.get(LAST_GC) or (oldest.time, oldest.id)
    added = journal.checkpoints.highest_id() - last_id
    return bool(abs(time.time() - last_time) > DAY or added >= max(config["gc.max_count"] / 10, 10))
