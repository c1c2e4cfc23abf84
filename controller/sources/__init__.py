"""Logs and earlier runs, made into rows that a rig can learn from."""
