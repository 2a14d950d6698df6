"""Which of a task's texts were written or accepted in this repository.

Acceptance is recorded by the hash of each text, not by where a ref is. So a fetched command stays unaccepted,
however it got into a task.
"""

from collections.abc import Iterable

from git_ckpt.paths import as_bytes
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.store import Store
from git_ckpt.tasks.model import Task


def _digest(field: str, text: str) -> str:
    return hash_of(as_bytes(f"{field}\0{text}")).hex()


def instructions(task: Task) -> list[tuple[str, str]]:
    """The texts in a task that tell its reader to do something, as `(field, text)`."""
    pairs = [("goal", task.goal), ("next", task.next), ("check", task.check)]
    pairs += [("decisions", decision) for decision in task.decisions]
    return [(field, text) for field, text in pairs if text]


def _accepted_digests(store: Store, name: str) -> set[str]:
    return set(store.facts.get(f"accepted:{name!a}") or ())


def unaccepted(store: Store, name: str, task: Task) -> list[str]:
    """The fields that hold text from elsewhere."""
    accepted = _accepted_digests(store, name)
    return list(dict.fromkeys(field for field, text in instructions(task) if _digest(field, text) not in accepted))


def accept(store: Store, name: str, accepted: Iterable[tuple[str, str]]) -> None:
    with store.transaction():
        store.start_writing()
        digests = _accepted_digests(store, name).union(_digest(*pair) for pair in accepted)
        store.facts.set(f"accepted:{name!a}", sorted(digests))


def forget(store: Store, name: str) -> None:
    with store.transaction():
        store.facts.set(f"accepted:{name!a}", None)
