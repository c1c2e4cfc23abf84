"""The long-running service: the loop under a supervisor, and its HTTP side in a process of its own."""

MODES = ("learn", "hold", "manual", "paused")
