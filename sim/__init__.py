"""Plants, the simulator driver, the virtual board, finite MDPs and the Gymnasium bridge."""
