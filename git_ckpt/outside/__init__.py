"""Files outside the workspace that a command changes, and the observer that sees what a command does."""
