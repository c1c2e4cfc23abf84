"""Ports, and what the drivers on them share."""
