"""The gang scheduler. `scheduler.py` has its loop, `cycle.py` decides, and `applier.py` acts."""
