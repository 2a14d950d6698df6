"""Getting work out of the store: as an ordinary commit, or to and from a git remote."""
