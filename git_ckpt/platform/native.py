"""Calls the C core. native/ckpt.h documents its functions."""

import os

from git_ckpt._native import ffi, lib

__all__ = ["check", "ffi", "lib", "output"]


def check(error: int) -> None:
    """Raises the errno value that a C function returned, unless it is 0."""
    if error:
        raise OSError(error, os.strerror(error))


def output(function: "ffi.CData", *arguments: object) -> bytes:
    """Calls a C function whose last parameter is a buffer, and returns what it put there."""
    out = ffi.new("ckpt_buffer *")
    try:
        check(function(*arguments, out))
        return bytes(ffi.buffer(out.data, out.size)) if out.size else b""
    finally:
        lib.ckpt_buffer_free(out)
