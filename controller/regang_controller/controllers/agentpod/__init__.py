"""Replaces Argo's failed agent pods."""
