"""Looks after the store: thinning it, checking and repairing it, and taking things out for good."""
