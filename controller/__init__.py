"""The rig file, learning, safety, the loop, the run store, the service and the commands."""
