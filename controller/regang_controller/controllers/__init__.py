"""The leader's reconcilers, in one folder each."""
