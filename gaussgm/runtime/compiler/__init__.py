"""All that touches Numba. Imported when the first kernel needs it."""
