"""Finds nodes for a whole gang. Pure: no I/O, and no clock of its own."""
