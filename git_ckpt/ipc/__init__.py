"""How other processes reach a daemon: the messages that it reads, and asking it to finish its work or to stop."""
