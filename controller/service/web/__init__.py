"""The HTTP process. It shares no interpreter lock with the loop, so no client can delay a tick."""
