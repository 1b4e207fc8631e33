"""Maintains the claims that gangs have on ResourceQuotas."""
