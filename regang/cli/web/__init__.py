"""The dashboard: its state, its server and its page."""
