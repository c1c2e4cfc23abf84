"""The long-running service: the loop under a supervisor, and its HTTP side in a process of its own."""

MODES = ("learn", "hold", "manual", "paused")
SPANS = {"short": 360, "medium": 2880, "long": 17280}  # rows in the traces: at 5 s, half an hour, four hours, a day
