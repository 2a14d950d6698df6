"""Describes the C core to cffi. setup.py builds it as `git_ckpt._native`."""

from pathlib import Path

from cffi import FFI

SOURCES = ["buffer.c", "darwin.c", "list.c", "manifest.c", "read.c", "scan.c", "table.c", "watch.c", "write.c"]

header = Path("native/ckpt.h").read_text()
ffi = FFI()
ffi.cdef(header.split("/* cffi: begin */")[1].split("/* cffi: end */")[0])
ffi.set_source(
    "git_ckpt._native",
    '#include "ckpt.h"',
    sources=[f"native/{name}" for name in SOURCES],
    depends=["native/ckpt.h", "native/internal.h"],
    include_dirs=["native"],
    extra_compile_args=["-std=gnu11", "-O2", "-pthread"],
    extra_link_args=["-pthread"],
)
