"""Handoffs: named pieces of work, each tied to the checkpoints that it was saved and checked at."""
