"""Checkpoints of a whole git workspace. docs/internals/architecture.md is the map of this package."""

__version__ = "0.2.0"
