"""The admission webhooks, their certificates and their registration. Every replica serves them."""
