"""Ratios against peers: python -m benchmarks [GROUP ...]."""
