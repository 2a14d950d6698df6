"""The timeline UI. Only `git ckpt browse` imports it, and Textual with it.

Users' text reaches the screen only escaped and as `Text`, so it is never read as markup.
"""
