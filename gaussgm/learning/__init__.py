"""Fitting graphs and dynamical systems to data."""
