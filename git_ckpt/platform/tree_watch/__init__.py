"""Follows a workspace with watchdog, which has macOS's FSEvents, and gives events of the same form as inotify's.

`events` holds what is common. `fsevents` and `linux` each start one of the library's back ends.
"""
