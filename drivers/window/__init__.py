"""`window` by the host, for devices that can only be switched on and off."""
