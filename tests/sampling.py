"""Keeps an ordinary run short. GIT_CKPT_TEST_LONG=1 runs everything instead.

Tests marked `long` are left out. In the slowest modules, every third case of each test runs: CKPT_SEED=0, 1 and 2
choose the three thirds.
"""

import os
import zlib
from collections import defaultdict

import pytest
from support import IS_LONG_RUN

SEED = int(os.environ.get("CKPT_SEED", "0"))
SAMPLED = (
    "capture/test_privacy.py",
    "capture/test_races.py",
    "capture/test_watcher.py",
    "git/test_repositories.py",
    "hooks/test_shell_",
    "journeys/test_mishaps.py",
    "maintenance/",
    "outside/test_putting_back.py",
    "recovery/",
    "release/test_upgrade_in_place.py",
    "resources/",
    "restore/",
    "store/",
    "test_gate.py",
)


def _thirds(items):
    """The third that each case of a sampled test belongs to. A test with fewer than three cases is in none."""
    cases = defaultdict(list)
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SAMPLED):
            cases[item.path, item.originalname].append(item)
    return {
        item: (position + zlib.crc32(name.encode())) % 3
        for (_, name), some in cases.items()
        if len(some) >= 3
        for position, item in enumerate(some)
    }


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: "in_browser" not in item.path.name)  # at the end, it would leave the other cores idle
    if IS_LONG_RUN:
        return
    thirds, kept, left_out = _thirds(items), [], []
    for item in items:
        is_kept = thirds.get(item, SEED % 3) == SEED % 3 and not item.get_closest_marker("long")
        (kept if is_kept else left_out).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)
