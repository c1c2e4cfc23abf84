"""Tables as people and their tools save them: logs and schedules."""
