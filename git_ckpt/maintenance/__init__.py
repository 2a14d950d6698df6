"""Looks after the store: expiring old checkpoints, checking and repairing it, and removing content for good."""
