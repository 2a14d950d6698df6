"""The command line. Nothing below this package prints."""
