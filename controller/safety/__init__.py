"""The gate that every output passes, and the checks behind it."""
