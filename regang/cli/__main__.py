"""Runs the command line as `python -m regang.cli`."""

from regang.cli.main import main

main()
