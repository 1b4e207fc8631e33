"""Gangs in a workflow: membership, lifecycle and phases."""
