"""The qloop command."""
