"""Belief propagation: where messages live, the orders they are sent in, the one driver, and its results."""
