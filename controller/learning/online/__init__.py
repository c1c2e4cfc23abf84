"""The `online` method: each transition updates Q once."""
