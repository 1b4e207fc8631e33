"""Runs gangs whose members are ordinary Argo steps."""
