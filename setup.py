"""Builds what pyproject.toml cannot describe: the C core and the hook client."""

import os
from glob import glob

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import LinkError

CLIENT = "git_ckpt/git-ckpt-hook"
# A wheel that is made for others carries no copy of the C library.
STATIC = [] if os.environ.get("CIBUILDWHEEL") else ["-static"]


class BuildNative(build_ext):
    def build_extensions(self) -> None:
        super().build_extensions()
        sources = sorted(glob("native/client/*.c"))
        objects = self.compiler.compile(sources, self.build_temp, extra_postargs=["-std=gnu11", "-O2"])
        try:  # it starts twice for each command, and a quarter sooner with no library to load
            self.compiler.link_executable(objects, CLIENT, self.build_lib, extra_postargs=STATIC)
        except LinkError:
            self.compiler.link_executable(objects, CLIENT, self.build_lib)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        self.copy_file(os.path.join(self.build_lib, CLIENT), CLIENT)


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
