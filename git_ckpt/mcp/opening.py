"""The first messages from a client, which can arrive long before the server has loaded."""

import json
from io import BufferedReader


def skip_abandoned_probe(messages: BufferedReader) -> None:
    """Drops a `server/discover` that the client has stopped waiting for, and has followed with `initialize`.

    The SDK would settle on the newer protocol at the first, and then refuse the second.
    """
    methods = [_method(line) for line in messages.peek().splitlines()]
    if methods[:1] == ["server/discover"] and "initialize" in methods:
        for _ in range(methods.index("initialize")):
            messages.readline()


def _method(line: bytes) -> object:
    try:
        return json.loads(line)["method"]
    except (ValueError, TypeError, KeyError):
        return None
