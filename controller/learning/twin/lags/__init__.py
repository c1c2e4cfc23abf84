"""The lag network: the form of twin for heaters, tanks and flows."""
