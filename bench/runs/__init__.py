"""The benchmarks. Each prints its measurements, and `--record FILE` merges them into a results file."""
