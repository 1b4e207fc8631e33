"""A small Kubernetes library: partial objects, an async client and a list-and-watch cache."""
