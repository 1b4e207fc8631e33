"""Stops the steps and gangs that have stopped making progress."""
