"""The twin of a device, and the estimator of its state."""
