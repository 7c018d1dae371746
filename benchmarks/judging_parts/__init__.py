"""The workload, the mock model and the peer of benchmarks.judging. The peer imports them in its own environment."""
