"""The `replay` method: Q follows the sample mean of every transition."""
