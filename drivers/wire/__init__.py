"""The driver for qloop's own protocol."""
