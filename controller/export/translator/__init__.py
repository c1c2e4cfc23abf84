"""Portable kernels as C and as MicroPython, specialised on the objects that they are given."""
