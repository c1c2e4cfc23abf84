"""Twins of fully sensed devices: local fits of how far one step moves the readings."""
