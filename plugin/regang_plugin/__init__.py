"""The Argo executor plugin: a sidecar that turns a `gang` template into a Gang object."""
