"""Runs the controller as `python -m regang_controller`."""

from regang_controller.main import main

main()
