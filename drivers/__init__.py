"""The Device interface, clocks, the wire protocol and one module for each kind of hardware."""
