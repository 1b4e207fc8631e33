"""A seeded chaos run: `python -m benchmarks.chaos`. See docs/faults.md."""
