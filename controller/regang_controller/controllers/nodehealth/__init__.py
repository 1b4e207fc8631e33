"""Quarantines the nodes that fail pods, and releases them again."""
