"""A local cluster for the demo, the tests and the benchmarks. Only the GPU nodes are simulated."""
