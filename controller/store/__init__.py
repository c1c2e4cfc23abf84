"""A run on disk: raw rows, events and snapshots of the learner, in SQLite."""
