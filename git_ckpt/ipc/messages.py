"""The messages between a daemon and its clients: a magic, a length, then `key=value` fields that each end in NUL.

native/client/request.c is the other implementation of this format.
"""

import os
import struct
from collections.abc import Callable, Mapping

from git_ckpt.errors import CkptError

Fields = Mapping[str, str]

MOST_BYTES = 16 << 20
_MAGIC = b"CKH1"
_HEADER = struct.Struct("=4sI")


class ProtocolError(CkptError):
    """What arrived is not a valid message."""


def encode(fields: Fields) -> bytes:
    body = b"".join(os.fsencode(f"{key}={value}").replace(b"\0", b"") + b"\0" for key, value in fields.items())
    return _HEADER.pack(_MAGIC, len(body)) + body


def read(receive: Callable[[int], bytes]) -> Fields:
    """Reads one message with a function like a socket's `recv`."""
    magic, size = _HEADER.unpack(_read_exactly(receive, _HEADER.size))
    if magic != _MAGIC:
        raise ProtocolError("the message is not in this release's format")
    if size > MOST_BYTES:
        raise ProtocolError(f"the message is over the limit of {MOST_BYTES:,} bytes")
    fields = os.fsdecode(_read_exactly(receive, size)).split("\0")[:-1]
    pairs = (field.partition("=") for field in fields)
    return {key: value for key, _, value in pairs}


def _read_exactly(receive: Callable[[int], bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = receive(size - len(data))
        if not chunk:
            raise ProtocolError("the message was cut short")
        data += chunk
    return bytes(data)
