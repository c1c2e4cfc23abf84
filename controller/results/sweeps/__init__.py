"""Many seeds and settings on the simulator, on local cores or a Dask cluster."""
