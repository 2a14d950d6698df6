"""The C core. native/ckpt.h is its contract."""

import os

from git_ckpt._native import ffi, lib

__all__ = ["ffi", "lib", "output"]


def output(function: "ffi.CData", *arguments: object) -> bytes:
    """Calls a function of the C core that fills a buffer."""
    out = ffi.new("ckpt_buffer *")
    try:
        if error := function(*arguments, out):
            raise OSError(error, os.strerror(error))
        return bytes(ffi.buffer(out.data, out.size)) if out.size else b""
    finally:
        lib.ckpt_buffer_free(out)
