"""Computation trees, convergence diagnostics and comparison of results."""
