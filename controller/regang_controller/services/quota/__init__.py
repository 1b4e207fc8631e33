"""Admits whole gangs to a namespace's ResourceQuotas, and keeps their shares."""
