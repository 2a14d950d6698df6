"""Coding agents: a checkpoint at each prompt and around each tool call, with the conversation."""
