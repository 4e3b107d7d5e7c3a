"""A training job that writes the profiler's real formats, for the demo, tests and benchmarks."""
