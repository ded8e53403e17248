"""Filtering, smoothing and forecasting for linear dynamical systems."""
