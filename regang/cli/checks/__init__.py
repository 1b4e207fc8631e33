"""The checks of `regang doctor`."""
