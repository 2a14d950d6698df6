"""Checks the set-up. Each hook is tested by firing it in a scratch repository, not by reading its settings."""
