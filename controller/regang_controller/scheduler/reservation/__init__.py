"""Keeps room for a gang that has to wait."""
