"""Compiling the arithmetic that runs at every tick."""
