"""How much of the budget for automatic checkpoints is used, and what has gone to stay within it."""

from git_ckpt.api.base import Core
from git_ckpt.api.results import Result


class ThinnedPath(Result):
    path: str  # a file, or an ignored directory
    versions: int
    until: float  # when the newest checkpoint that lost one had been taken


class DroppedCheckpoints(Result):
    checkpoints: int
    until: float  # when the newest of them had been taken


class BudgetStatus(Result):
    limit: int  # vault.max_size
    used: int  # by the vault and by the checkpoints' own objects in git
    thinned: list[ThinnedPath]  # newest first
    dropped: DroppedCheckpoints | None


def describe_budget(ws: Core) -> BudgetStatus:
    from git_ckpt.capture import eviction
    from git_ckpt.maintenance import schedule

    thinned, dropped = [], None
    for path, number, until in eviction.evicted(ws.store.facts):
        if path is None:
            dropped = DroppedCheckpoints(checkpoints=number, until=until)
        else:
            thinned.append(ThinnedPath(path=path, versions=number, until=until))
    limit = ws.config["vault.max_size"]
    return BudgetStatus(limit=limit, used=schedule.used(ws.store), thinned=thinned, dropped=dropped)
