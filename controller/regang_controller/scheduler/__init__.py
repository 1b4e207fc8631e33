"""The gang scheduler. Planning is pure; the loop does the I/O."""
