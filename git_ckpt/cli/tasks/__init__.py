"""What `task` does, apart from its arguments."""
