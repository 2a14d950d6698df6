"""The cases: each takes a `Lab`, does and checks its work, and returns rows."""
