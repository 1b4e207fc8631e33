"""Records each failure as an Incident, follows its recovery, and deletes it in time."""
