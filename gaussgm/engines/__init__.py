"""The engines, and the results that they return."""
