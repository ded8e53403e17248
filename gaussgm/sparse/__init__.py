"""Sparse matrices: ordering, factors, selected inversion and searches. Arrays, no labels."""
