"""Twins of mechanisms: one or two joints, whose accelerations are sparse sums of basis functions."""
