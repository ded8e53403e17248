"""Ready-made graphs and dynamical systems, and the graphs of a dynamical system."""

import lazy_loader

# Each name in __init__.pyi is imported at its first use, so that a small job starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
