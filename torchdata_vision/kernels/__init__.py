"""Numba kernels: arrays and numbers in, arrays out. No torch, no I/O, no randomness."""
