"""What the benchmarks share: a workload, a mock model, and the programs that drive other tools."""
