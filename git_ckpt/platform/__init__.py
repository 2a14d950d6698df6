"""Everything that depends on the operating system or on how git ckpt was installed."""
