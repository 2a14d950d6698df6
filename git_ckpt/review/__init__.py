"""Looking at history: the journal's entries, and the differences between checkpoints."""
