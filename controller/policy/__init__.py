"""A frozen policy as data, and running it."""
