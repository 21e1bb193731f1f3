"""Expensive operations: each has a torch definition and a Numba kernel for the CPU."""
