"""The order in which gangs are tried, and the gangs that wait for a change."""
