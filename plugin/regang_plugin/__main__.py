"""Runs the plugin as `python -m regang_plugin`."""

from regang_plugin.main import main

main()
