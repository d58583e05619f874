"""Numba kernels, and the threads that they run on."""
