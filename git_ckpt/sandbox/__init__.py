"""Runs a command under the kernel's supervision."""
