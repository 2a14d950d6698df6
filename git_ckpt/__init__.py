"""Checkpoints of a whole git workspace. docs/architecture.md is the map of this package."""

__version__ = "0.1.0"
