"""The long-running service: the loop under a supervisor, and its HTTP side in a process of its own."""

MODES = ("learn", "hold", "manual", "paused")
SCHEDULE_ACTIONS = ("pause", "resume", "skip", "restart")
LARGEST_SCHEDULE = 4 << 20  # bytes of a request: room for the most points that one may have, with their dates
