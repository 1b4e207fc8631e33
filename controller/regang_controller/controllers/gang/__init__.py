"""Runs Gang objects, which the plugin creates."""
