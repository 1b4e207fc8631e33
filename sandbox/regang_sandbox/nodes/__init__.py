"""Simulated nodes, which write to the API server what a real kubelet would."""
