"""Plain functions that Numba can compile: arrays in; arrays and a status out."""
