"""Builds what pyproject.toml cannot describe: the C core, the hook client and the observer."""

import os
import platform
import sys
from glob import glob

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import LinkError

PROGRAMS = {"git_ckpt/git-ckpt-hook": glob("native/client/*.c")}
if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 2**32:
    PROGRAMS["git_ckpt/git-ckpt-observe"] = [
        *glob("native/observer/*.c"),
        "native/client/workspace.c",
        "native/client/side.c",
    ]
# macOS has no static C library, and a wheel that is made for others carries no copy of one.
STATIC = ["-static"] if sys.platform == "linux" and not os.environ.get("CIBUILDWHEEL") else []


class BuildNative(build_ext):
    def build_extensions(self) -> None:
        super().build_extensions()
        for program, sources in PROGRAMS.items():
            objects = self.compiler.compile(sorted(sources), self.build_temp, extra_postargs=["-std=gnu11", "-O2"])
            try:  # it starts for each command, and a quarter sooner with no library to load
                self.compiler.link_executable(objects, program, self.build_lib, extra_postargs=STATIC)
            except LinkError:
                self.compiler.link_executable(objects, program, self.build_lib)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for program in PROGRAMS:
            self.copy_file(os.path.join(self.build_lib, program), program)


class WithManual(Distribution):
    def has_data(self) -> bool:
        """An editable install gets the man pages only if this says so: setuptools does not ask `has_data_files`."""
        return self.has_data_files()


setup(
    distclass=WithManual,
    cffi_modules=["native/build_ffi.py:ffi"],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
