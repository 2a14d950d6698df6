"""Things outside the workspace's files that a restore can compare and put back, such as databases."""
