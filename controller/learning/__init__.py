"""Learners and the Q function they hand out. Nothing here does I/O."""
