"""Gaussian graphical models: exact inference, belief propagation, computation trees and Kalman smoothing."""

import lazy_loader

__version__ = "0.2.0"

# Each name in __init__.pyi is imported at its first use, so that a small job starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# A star import of these would hide users' own names.
__all__ = [name for name in __all__ if name not in ("results", "typing")]
