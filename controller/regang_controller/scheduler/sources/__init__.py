"""One adapter for each way of declaring a gang. Each reads it into a `Declaration`."""
