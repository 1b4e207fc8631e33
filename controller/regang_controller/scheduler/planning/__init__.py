"""Where pods may go, and where they should. Pure: no I/O, and no clock of its own."""
