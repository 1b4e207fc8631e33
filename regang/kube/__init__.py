"""Kubernetes as regang sees it: slim objects, an async client and a list+watch cache."""
