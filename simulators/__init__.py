"""Simulated patients, arcs, studies and benchmarks for streamd."""
