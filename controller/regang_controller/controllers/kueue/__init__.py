"""Looks after the pod groups by which Kueue admits gangs."""
