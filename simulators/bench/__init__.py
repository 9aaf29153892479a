"""Benchmarks. Each row stands beside a peer or a stated baseline, timed in the same run."""
