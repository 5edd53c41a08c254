"""Synthetic emergency departments, for the demo, the tests and the benchmarks."""
