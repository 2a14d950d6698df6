"""Builds what pyproject.toml cannot describe: the C core."""

from setuptools import setup

setup(
    cffi_modules=["native/build_ffi.py:ffi"],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
