"""Quarantines the nodes that fail pods, probes them, and releases them again."""
