"""Allocates devices to the ResourceClaims of a whole gang (Dynamic Resource Allocation)."""
