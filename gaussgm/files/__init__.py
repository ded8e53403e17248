"""Saving and loading models, and reading the matrices that other programs save."""
