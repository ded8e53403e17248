"""Sparse and dense linear algebra: arrays, no labels."""
