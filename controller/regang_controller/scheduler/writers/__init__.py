"""Carries the scheduler's decisions to the API server."""
