"""Shell and agent glue. This file only lets the wheel carry the folder as `git_ckpt.hooks`."""
