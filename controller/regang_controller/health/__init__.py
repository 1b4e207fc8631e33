"""Which nodes fail pods: signals, strikes and quarantine."""
