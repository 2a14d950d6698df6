"""The drills: ours, and the one that a person puts another tool through."""
