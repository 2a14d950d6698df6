"""Finds entries by what they say, as `git log --grep` does, and by what they wrote, as `git log -S` does."""

import re
import string
from collections import Counter

from git_ckpt.errors import UsageError
from git_ckpt.git.pathspec import CHARACTER_CLASSES
from git_ckpt.journal.entries import Entry, SaveEntry
from git_ckpt.review import contents
from git_ckpt.review.comparison import OwnChanges
from git_ckpt.store.manifest import Difference
from git_ckpt.store.store import Blobs

_SPECIAL_IF_ESCAPED = "(){}|+?"


class Grep:
    """A basic regular expression, as git's: `(`, `{`, `|`, `+` and `?` are special only after a backslash."""

    def __init__(self, pattern: str, *, ignore_case: bool) -> None:
        translated = re.sub(r"\[\^?\]?(?:\[:\w+:\]|[^]])*\]|\\.|^\*|[(){}|+?]", _in_python_syntax, pattern)
        try:
            self._regex = re.compile(translated, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"'{pattern}' is not a regular expression: {getattr(error, 'msg', error)}") from None

    def matches(self, entry: Entry) -> bool:
        """By its command or prompt, or a save's message."""
        texts = (entry.command, entry.message) if isinstance(entry, SaveEntry) else (entry.command,)
        return any(map(self._regex.search, texts))


def _in_python_syntax(token: re.Match[str]) -> str:
    text = token[0]
    if text.startswith("["):
        return "[" + re.sub(r"\[:(\w+):\]|[\\[&|~]", _member_in_python_syntax, text[1:])
    if not text.startswith("\\"):
        return re.escape(text)
    if text[1] in _SPECIAL_IF_ESCAPED:
        return text[1]
    return r"\b" if text[1] in "<>" else text if text[1] in "bBsSwW" + string.digits else re.escape(text[1])


def _member_in_python_syntax(member: re.Match[str]) -> str:
    if member[1] is None:
        return re.escape(member[0])
    if (characters := CHARACTER_CLASSES.get(member[1].encode())) is None:
        raise UsageError(f"'{member[0]}' is not a class of characters")
    return characters.decode()


class Pickaxe:
    """Looks for changes to the number of times that a text occurs in a file."""

    def __init__(self, blobs: Blobs, text: bytes, *, ignore_case: bool) -> None:
        if not text:
            raise UsageError("there is no text to search for")
        self._blobs = blobs
        self._ignore_case = ignore_case
        self._text = self._folded(text)
        self._counts: dict[bytes, int] = {}  # by content: one entry's old version is an earlier one's new

    def _folded(self, data: bytes) -> bytes:
        if not self._ignore_case:
            return data
        return data.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")

    def narrow(self, batch: list[OwnChanges]) -> list[OwnChanges]:
        """Keeps the changes that added or removed the text. Those that could not be read join `unread`."""
        needed = [item for own in batch for item in own.items() if item.hash not in self._counts]
        items = {item.hash: item for item in needed if item.is_stored}
        for hash, content in zip(items, contents.read_each(self._blobs, list(items.values())), strict=True):
            if content is not None:
                self._counts[hash] = self._folded(content).count(self._text)
        unread = {item.hash for item in needed} - self._counts.keys()
        return [self._without_renames(own.lacking(unread).limited_to(self._changes_count)) for own in batch]

    def _without_renames(self, own: OwnChanges) -> OwnChanges:
        """A file that only moved neither adds nor removes anything."""
        changes = own.net()
        deleted = Counter(old.hash for _, old, new in changes if old and not new)
        created = Counter(new.hash for _, old, new in changes if new and not old)
        moved = {hash for hash, times in deleted.items() if created[hash] == times}
        renamed = {
            path for path, old, new in changes if not (old and new) and (item := old or new) and item.hash in moved
        }
        return own.limited_to(lambda change: change[0] not in renamed)

    def _changes_count(self, change: Difference) -> bool:
        old, new = (self._counts[item.hash] if item else 0 for item in change[1:])
        return old != new
