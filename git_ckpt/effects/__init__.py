"""Recognises what a command does that no restore can take back. Start reading at `classifier`."""
