"""Puts each path in a tier, and says why."""
