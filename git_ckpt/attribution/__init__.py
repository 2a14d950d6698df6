"""Decides who made each change that a checkpoint finds. docs/internals/origins.md states the rules."""
