"""What depends on the operating system or on this installation: files, processes and the C core."""
