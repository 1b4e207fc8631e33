"""The webhooks, their certificates and their registration."""
