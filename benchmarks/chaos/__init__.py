"""A seeded chaos run: `python -m benchmarks.chaos`. tests/chaos runs it for a minute."""
