"""Carries out defaultRetry."""
