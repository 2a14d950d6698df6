"""Everything that is asked of git or written into its object store."""
