"""The loop, and all that it takes to run one on a device."""
