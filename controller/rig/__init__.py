"""The rig file: what a user says about a device and the task."""
