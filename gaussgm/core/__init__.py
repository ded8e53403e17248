"""Errors, input checks, labels, display and tolerances: what every other part uses."""
