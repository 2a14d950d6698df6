"""Which of a task's texts were written or accepted in this repository.

It goes by content, not by where a ref is: a fetched command stays unaccepted however it got into a task.
"""

from collections.abc import Iterable

from git_ckpt.paths import as_bytes
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.store import Store
from git_ckpt.tasks.model import Task


def _digest(field: str, text: str) -> str:
    return hash_of(as_bytes(f"{field}\0{text}")).hex()


def texts(task: Task) -> list[tuple[str, str]]:
    """What in a task tells its reader to do something, each with its field."""
    pairs = [("goal", task.goal), ("next", task.next), ("check", task.check)]
    return [(field, text) for field, text in (*pairs, *(("decisions", each) for each in task.decisions)) if text]


def _known(store: Store, name: str) -> set[str]:
    return set(store.facts.get(f"accepted:{name!a}") or ())


def unaccepted(store: Store, name: str, task: Task) -> list[str]:
    """The fields that hold text from elsewhere."""
    known = _known(store, name)
    return list(dict.fromkeys(field for field, text in texts(task) if _digest(field, text) not in known))


def accept(store: Store, name: str, accepted: Iterable[tuple[str, str]]) -> None:
    with store.transaction():
        digests = _known(store, name).union(_digest(*pair) for pair in accepted)
        store.facts.set(f"accepted:{name!a}", sorted(digests))


def forget(store: Store, name: str) -> None:
    with store.transaction():
        store.facts.set(f"accepted:{name!a}", None)
