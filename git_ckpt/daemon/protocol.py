"""Messages between the hook client and the daemon: a magic, a length, then `key=value` fields ending in NUL."""

import os
import struct
from collections.abc import Callable, Mapping

from git_ckpt.errors import CkptError

MOST_BYTES = 16 << 20
_MAGIC = b"CKH1"
_HEADER = struct.Struct("=4sI")


class ProtocolError(CkptError):
    """What arrived is no message."""


def encode(fields: Mapping[str, str]) -> bytes:
    body = b"".join(os.fsencode(f"{key}={value}").replace(b"\0", b"") + b"\0" for key, value in fields.items())
    return _HEADER.pack(_MAGIC, len(body)) + body


def read(receive: Callable[[int], bytes]) -> Mapping[str, str]:
    magic, size = _HEADER.unpack(_exactly(receive, _HEADER.size))
    if magic != _MAGIC:
        raise ProtocolError("the message is not in this release's format")
    if size > MOST_BYTES:
        raise ProtocolError(f"the message is over the limit of {MOST_BYTES:,} bytes")
    pairs = (field.partition("=") for field in os.fsdecode(_exactly(receive, size)).split("\0")[:-1])
    return {key: value for key, _, value in pairs}


def _exactly(receive: Callable[[int], bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := receive(size - len(data))):
            raise ProtocolError("the message was cut short")
        data += chunk
    return bytes(data)
