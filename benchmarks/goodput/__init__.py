"""Measures the GPU time that faults cost on a full, shared cluster, with and without regang."""
