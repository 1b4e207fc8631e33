"""Chooses the pods to evict so that a gang fits."""
