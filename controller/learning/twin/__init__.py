"""Q-learning from a model fitted to the run's own log."""
