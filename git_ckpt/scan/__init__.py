"""Finds and reads what changed on disk, through the C core."""
