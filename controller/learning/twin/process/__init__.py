"""The twin of a process plant: lags, dead time and bends between each actuator and each sensor."""
