"""Benchmarks. Run a module from the repository root, as in `python -m bench.runs.suite`."""
