"""From a rig to a board that speaks our protocol: a virtual one, or firmware for a real one."""
