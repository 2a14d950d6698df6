"""Serves hooks. One daemon for each workspace watches its files, so that a checkpoint costs what changed."""
