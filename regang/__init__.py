"""regang makes Argo Workflows survive broken GPU nodes."""
